package memory_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
	"github.com/mcp-streamd/streamd/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T, cfg store.Config) store.EventStore {
		s, err := memory.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		return s
	})
}
