package encrypt_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/encrypt"
	"github.com/mcp-streamd/streamd/store/memory"
)

func Example() {
	backend, err := memory.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	key := encrypt.Key{ID: "2026-12"}
	rand.Read(key.Secret[:]) // a real key is kept, and read with ParseKeys
	s, err := encrypt.New(backend, key)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	ctx, stream := context.Background(), store.Key{Session: "s"}
	if _, err := s.Append(ctx, store.AppendRequest{Key: stream, Events: [][]byte{[]byte("private")}}); err != nil {
		log.Fatal(err)
	}
	for event, err := range s.After(ctx, stream, -1, store.AfterOptions{}) {
		fmt.Println(string(event.Data), err)
	}
	// Output: private <nil>
}
