//go:build unix

package bolt

import (
	"errors"
	"os"
	"syscall"
)

// copyOwner keeps a file that root compacts readable by the daemon's user.
func copyOwner(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		err = os.Chown(to, int(owner.Uid), int(owner.Gid))
	}
	return errors.Join(err, os.Chmod(to, info.Mode().Perm()))
}
