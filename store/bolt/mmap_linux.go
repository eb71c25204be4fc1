package bolt

import "syscall"

// mapPopulate reads the file in order ahead of the scan, which would
// otherwise fault it in a page at a time.
const mapPopulate = syscall.MAP_POPULATE
