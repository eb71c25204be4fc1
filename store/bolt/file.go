package bolt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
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

func openDB(path string, readOnly bool) (db *bbolt.DB, err error) {
	opts := &bbolt.Options{
		ReadOnly: readOnly, Timeout: lockWait, PageSize: pageSize, NoStatistics: true,
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
	}
	if readOnly {
		opts.MmapFlags = mapPopulate
	}
	err = guard(func() (err error) {
		db, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, ErrLocked
	}
	return db, err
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
	db, err := openDB(f.Name(), false)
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

// checkHeaders verifies both of bbolt's header pages. If the newer one is
// damaged, bbolt itself falls back to the older and loses a commit in silence.
func checkHeaders(path string) error {
	const (
		magic = 0xED0CDAED
		// Offsets within a header, which follows 16 bytes of page header.
		start, sizeAt, pagesAt, sumAt, length = 16, 8, 40, 56, 64
	)
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%w: it is a directory", ErrNotStore)
	case info.Size() == 0:
		return fmt.Errorf("%w: it is empty", ErrNotStore)
	}

	order, valid, pages := binary.NativeEndian, 0, uint64(0)
	for page := range int64(2) {
		h := make([]byte, length)
		if _, err := f.ReadAt(h, page*pageSize+start); err != nil {
			break
		}
		sum := fnv.New64a()
		sum.Write(h[:sumAt])
		if order.Uint32(h) == magic && order.Uint64(h[sumAt:]) == sum.Sum64() {
			if order.Uint32(h[sizeAt:]) != pageSize {
				return ErrNotStore
			}
			valid, pages = valid+1, max(pages, order.Uint64(h[pagesAt:]))
		}
	}
	switch {
	case valid == 0:
		return ErrNotStore
	case valid == 1:
		return fmt.Errorf("%w: a header page is damaged", store.ErrCorrupt)
	case pages > uint64(info.Size())/pageSize:
		return fmt.Errorf("%w: the file is cut short", store.ErrCorrupt)
	}
	return nil
}
