package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mcp-streamd/streamd/client"
	"github.com/mcp-streamd/streamd/store"
)

// This example needs a running `streamd serve`.
func Example() {
	events, err := client.Dial("127.0.0.1:7420")
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	ctx, key := context.Background(), store.Key{Session: "session", Stream: "call"}
	if _, err := events.Append(ctx, store.AppendRequest{Key: key, Events: [][]byte{[]byte("hello")}, Seal: true}); err != nil {
		log.Fatal(err)
	}
	for event, err := range events.After(ctx, key, -1, store.AfterOptions{Follow: true}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s\n", event.Index, event.Data)
	}
}
