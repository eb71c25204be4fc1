package bolt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/mcp-streamd/streamd/store"
)

const (
	pageSize = 4096

	// lockWait covers a predecessor that was killed a moment ago.
	lockWait = 250 * time.Millisecond
)

// openDB also returns the file, which belongs to db.
func openDB(path string, readOnly bool) (db *bbolt.DB, file *os.File, err error) {
	opts := &bbolt.Options{
		ReadOnly: readOnly, Timeout: lockWait, PageSize: pageSize, NoStatistics: true,
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
		OpenFile: func(name string, flag int, mode os.FileMode) (f *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	if readOnly {
		opts.MmapFlags = mapPopulate
	}
	err = guard(func() (err error) {
		db, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, nil, ErrLocked
	}
	return db, file, err
}

// guard turns the panics and memory faults with which bbolt meets a damaged
// page into an error.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: a page is unreadable: %.120v", store.ErrCorrupt, fmt.Sprint(r))
		}
	}()
	return fn()
}

func currentTxid(db *bbolt.DB) (txid int, err error) {
	err = db.View(func(tx *bbolt.Tx) error {
		txid = tx.ID()
		return nil
	})
	return txid, err
}

// createIfMissing gives the file its name only once it is whole. Unlike a
// rename, a link cannot replace a file that another daemon has just created.
func createIfMissing(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return publish(path, initialize, func(temp, path string) error {
		if err := os.Link(temp, path); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

func initialize(db *bbolt.DB) error {
	return db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte(metaBucket))
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket([]byte(logBucket))
		return errors.Join(err,
			meta.Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion))),
			meta.Put([]byte(stateKey), state{nextLoc: 1}.encode()))
	})
}

// publish fills a temporary database beside path and durably gives it that name.
func publish(path string, fill func(*bbolt.DB) error, name func(temp, path string) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // already gone after a rename
	if err := f.Close(); err != nil {
		return err
	}
	db, _, err := openDB(f.Name(), false)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(db), db.Close()); err != nil {
		return err
	}
	if err := name(f.Name(), path); err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory, and NTFS journals the name
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
