package bolt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"os"

	"github.com/mcp-streamd/streamd/store"
)

// bbolt trusts its pages. Given a damaged one it may crash the process, loop,
// hand out a live page as free, or fall back to its older header and lose a
// commit in silence. So they are checked here, by its own layout, before it
// follows any.
const (
	pageHeader = 16 // id, type, count of elements, count of further pages
	element    = 16 // branch: offset, key size, page; leaf: flags, offset, key size, value size
	branchPage = 1
	leafPage   = 2
	bucketFlag = 1

	// The file header, at the start of pages 0 and 1.
	boltMagic                                  = 0xED0CDAED
	pageSizeAt, rootAt, pagesAt, txidAt, sumAt = 8, 16, 40, 48, 56

	maxDepth = 64
)

type pageChecker struct {
	file    *os.File
	seen    []bool
	buffers [maxDepth][]byte
}

func checkPages(path string) error {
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

	header, other := readHeader(f, 0), readHeader(f, 1)
	switch {
	case header == nil && other == nil:
		return ErrNotStore
	case header == nil || other == nil:
		return fmt.Errorf("%w: a header page is damaged", store.ErrCorrupt)
	case u64(other[txidAt:]) > u64(header[txidAt:]):
		header = other
	}
	pages := u64(header[pagesAt:])
	switch {
	case u32(header[pageSizeAt:]) != pageSize:
		return ErrNotStore
	case pages > uint64(info.Size())/pageSize:
		return fmt.Errorf("%w: the file is cut short", store.ErrCorrupt)
	}
	c := pageChecker{file: f, seen: make([]bool, pages)}
	return c.check(u64(header[rootAt:]), 0, nil, nil)
}

func u16(b []byte) uint64 { return uint64(binary.NativeEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.NativeEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

// readHeader returns nil unless the page has a valid file header.
func readHeader(f *os.File, page int64) []byte {
	raw := make([]byte, pageHeader+sumAt+8)
	if _, err := f.ReadAt(raw, page*pageSize); err != nil {
		return nil
	}
	h, sum := raw[pageHeader:], fnv.New64a()
	sum.Write(h[:sumAt])
	if u32(h) != boltMagic || u64(h[sumAt:]) != sum.Sum64() {
		return nil
	}
	return h
}

func damagedPage(id uint64) error { return fmt.Errorf("%w: page %d is damaged", store.ErrCorrupt, id) }

// read returns a page with those that continue it, each of which must be new.
func (c *pageChecker) read(id uint64, depth int) ([]byte, error) {
	if id < 2 || id >= uint64(len(c.seen)) || depth == maxDepth {
		return nil, damagedPage(id)
	}
	page := c.buffers[depth]
	page = append(page[:0], make([]byte, pageSize)...)
	if _, err := c.file.ReadAt(page, int64(id)*pageSize); err != nil {
		return nil, err
	}
	more := u32(page[12:])
	for p := id; p <= id+more; p++ {
		if u64(page) != id || p >= uint64(len(c.seen)) || c.seen[p] {
			return nil, damagedPage(id)
		}
		c.seen[p] = true
	}
	page = append(page, make([]byte, more*pageSize)...)
	c.buffers[depth] = page
	_, err := c.file.ReadAt(page[pageSize:], int64(id+1)*pageSize)
	return page, err
}

// check verifies the tree under a page, whose keys must lie in [low, high).
func (c *pageChecker) check(id uint64, depth int, low, high []byte) error {
	page, err := c.read(id, depth)
	if err != nil {
		return err
	}
	kind, count := u16(page[8:]), u16(page[10:])
	if kind != leafPage && (kind != branchPage || count == 0) || pageHeader+count*element > uint64(len(page)) {
		return damagedPage(id)
	}
	// From the last element back, so that each has its upper bound at hand.
	for i := count; i > 0; i-- {
		e := page[pageHeader+(i-1)*element:]
		offset, keySize, valueSize := u32(e), u32(e[4:]), uint64(0)
		if kind == leafPage {
			offset, keySize, valueSize = u32(e[4:]), u32(e[8:]), u32(e[12:])
		}
		if offset+keySize+valueSize > uint64(len(e)) {
			return damagedPage(id)
		}
		key, value := e[offset:][:keySize], e[offset+keySize:][:valueSize]
		switch {
		case bytes.Compare(key, low) < 0 || high != nil && bytes.Compare(key, high) >= 0:
			err = damagedPage(id)
		case kind == branchPage:
			err = c.check(u64(e[8:]), depth+1, key, high)
		case u32(e)&bucketFlag == 0:
		case len(value) < 16:
			err = damagedPage(id)
		case u64(value) != 0: // zero is a bucket small enough to lie in the value
			err = c.check(u64(value), depth+1, nil, nil)
		}
		if err != nil {
			return err
		}
		high = key
	}
	return nil
}
