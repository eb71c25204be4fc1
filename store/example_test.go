package store_test

import (
	"context"
	"errors"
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

	ctx, key := context.Background(), store.Key{Session: "session", Stream: "call"}
	res, err := events.Append(ctx, store.AppendRequest{Key: key, Events: [][]byte{[]byte("a"), []byte("b"), []byte("c")}})
	if err != nil {
		log.Fatal(err)
	}
	if err := events.Purge(ctx, key, 0); err != nil {
		log.Fatal(err)
	}

	for _, cursor := range []int64{0, 99, -1} {
		fmt.Printf("after %d:", cursor)
		for event, err := range events.After(ctx, key, cursor, store.AfterOptions{Epoch: res.Epoch}) {
			if errors.Is(err, store.ErrEventsPurged) {
				fmt.Print(" purged")
			} else {
				fmt.Printf(" %s", event.Data)
			}
		}
		fmt.Println(".")
	}
	// Output:
	// after 0: b c.
	// after 99:.
	// after -1: purged.
}
