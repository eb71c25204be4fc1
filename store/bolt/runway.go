package bolt

import "os"

const (
	runwayBytes = 512 << 10 // more would show in the slowest appends
	smallCommit = 64 << 10
	zeroChunk   = 128 << 10
)

// runway keeps zeros written ahead of the last page in use. A sync that gives
// the file new blocks must also commit the filesystem's journal, which doubles
// its time; this way one sync pays that for dozens.
//
// It runs at the start of a transaction and writes only past the pages that bbolt has
// handed out, so no commit depends on it.
type runway struct {
	used int64 // the end of the pages in use, last time
	end  int64 // of the zeros
}

func (r *runway) extend(file *os.File, used int64) {
	growth := used - r.used
	// Large commits would gain little, and have all their bytes written twice.
	if r.used = used; growth == 0 || growth > smallCommit || r.end-used > smallCommit {
		return
	}
	info, err := file.Stat()
	if err != nil {
		return
	}
	zeros, limit := make([]byte, zeroChunk), min(used+runwayBytes, info.Size())
	for r.end = max(r.end, used); r.end < limit && err == nil; {
		var n int
		n, err = file.WriteAt(zeros[:min(zeroChunk, limit-r.end)], r.end) // a commit will report a full disk
		r.end += int64(n)
	}
}
