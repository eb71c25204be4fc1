package bolt_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/bolt"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	events, err := bolt.Open(filepath.Join(dir, "events.db"), store.Config{EventTTL: 6 * time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	// Append returns once the event is synced.
	res, err := events.Append(context.Background(), store.AppendRequest{Key: store.Key{Session: "s"}, Events: [][]byte{[]byte("hello")}})
	fmt.Println(res.Index, err)
	// Output: 0 <nil>
}
