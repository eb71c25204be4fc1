package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

func Example() {

	events, err := memory.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	info, err := events.Open(context.Background(), store.Key{Session: "s"}, store.StreamOptions{})
	fmt.Println(info.Retention, err)
	// Output: 1h0m0s <nil>
}
