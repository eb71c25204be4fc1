package storetest_test

import (
	"testing"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
	"github.com/mcp-streamd/streamd/store/storetest"
)

// A backend's whole contract test is its constructor handed to the suite.
func ExampleRun() {
	_ = func(t *testing.T) { // TestContract
		storetest.Run(t, func(t *testing.T, cfg store.Config) store.EventStore {
			s, err := memory.New(cfg)
			if err != nil {
				t.Fatal(err)
			}
			return s
		})
	}
}
