//go:build !unix

package bolt

// copyOwner has nothing to do where a new file inherits its directory's access list.
func copyOwner(_, _ string) error { return nil }
