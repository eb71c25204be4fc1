package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	nameNATSSynced = "JetStream, sync_interval: always"
	nameNATSMemory = "JetStream, memory"
)

// jetStream gives each stream a subject, spread over some JetStream streams.
// Each of those syncs by itself.
func jetStream(d durability, shards int) system {
	name, storage := nameNATSMemory, jetstream.MemoryStorage
	if d == synced {
		name, storage = nameNATSSynced, jetstream.FileStorage
	}
	return system{name, fmt.Sprint("streams: ", shards), func(r *rig) (eventLog, error) {
		js, err := r.startNATS()
		if err != nil {
			return nil, err
		}
		l := natsLog{js: js}
		for i := range shards {
			name := fmt.Sprint("s", i)
			shard, err := js.CreateStream(r.ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Storage: storage})
			if err != nil {
				return nil, err
			}
			l.shards = append(l.shards, natsShard{shard, name + "."})
		}
		return l, nil
	}}
}

func (r *rig) startNATS() (jetstream.JetStream, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	config := filepath.Join(r.temp, "nats.conf")
	text := fmt.Appendf(nil, "listen: %q\nmax_payload: 2MB\njetstream { store_dir: %q, sync_interval: always }\n", addr, r.temp)
	if err := os.WriteFile(config, text, 0o600); err != nil {
		return nil, err
	}
	if _, err := r.start(addr, r.nats, "-c", config); err != nil {
		return nil, err
	}
	conn, err := nats.Connect(addr)
	if err != nil {
		return nil, err
	}
	r.onClose(conn.Close)
	return jetstream.New(conn)
}

type natsLog struct {
	js     jetstream.JetStream
	shards []natsShard
}

type natsShard struct {
	jetstream.Stream
	prefix string
}

func (l natsLog) locate(s stream) (shard natsShard, subject string) {
	shard = l.shards[s.shard%len(l.shards)]
	return shard, shard.prefix + s.subject
}

func (l natsLog) append(ctx context.Context, s stream, event []byte, _ bool) error {
	_, subject := l.locate(s)
	_, err := l.js.Publish(ctx, subject, event)
	return err
}

func (l natsLog) replay(ctx context.Context, s stream, visit func([]byte)) error {
	return l.read(ctx, s, false, visit)
}

func (l natsLog) follow(ctx context.Context, s stream, visit func([]byte)) error {
	return l.read(ctx, s, true, visit)
}

func (l natsLog) read(ctx context.Context, s stream, follow bool, visit func([]byte)) error {
	shard, subject := l.locate(s)
	consumer, err := shard.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: []string{subject}})
	if err != nil {
		return err
	}
	left := consumer.CachedInfo().NumPending
	messages, err := consumer.Messages(jetstream.PullMaxMessages(replayPage))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for ; follow || left > 0; left-- {
		message, err := messages.Next()
		if err != nil {
			return err
		}
		visit(message.Data())
	}
	return nil
}
