package bolt_test

import (
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/bolt"
	"github.com/mcp-streamd/streamd/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T, cfg store.Config) store.EventStore {
		return open(t, tempPath(t), cfg)
	})
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "events.db") }

func open(t *testing.T, path string, cfg store.Config) store.EventStore {
	t.Helper()
	s, err := bolt.Open(path, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
