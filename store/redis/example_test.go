package redis_test

import (
	"context"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/redis"
)

func ExampleOpen() {
	ctx := context.Background()
	s, err := redis.Open(ctx, redis.Options{
		Client:       goredis.UniversalOptions{Addrs: []string{"127.0.0.1:26379"}, MasterName: "events"},
		WaitReplicas: 1,
	}, store.Config{})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = s.Close() }()

	res, err := s.Append(ctx, store.AppendRequest{
		Key:    store.Key{Session: "session", Stream: "call"},
		Events: [][]byte{[]byte("progress")},
	})
	fmt.Println(res.Index, err)
}
