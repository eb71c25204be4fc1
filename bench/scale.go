package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

const (
	nameSmall = "streamd, smaller store"
	nameLarge = "streamd, larger store"

	callsPerSession = 100
)

// filled is a bbolt store of finished calls, the shape that costs most per event.
type filled struct {
	name, url string
	calls     int
	events    storeLog
	daemon    *daemon
}

func measureScale(r *rig) error {
	stores := []*filled{
		{name: nameSmall, url: r.boltURL(), calls: r.stored / callEvents},
		{name: nameLarge, url: r.boltURL(), calls: 10 * r.stored / callEvents},
	}
	stores = slices.DeleteFunc(stores, func(f *filled) bool { return !r.systems.MatchString(f.name) })
	for _, f := range stores {
		if err := f.fill(r); err != nil {
			return err
		}
	}
	compare := func(table string, u unit, reps int, measure func(*filled, *rig) (sample, error)) error {
		var contenders []contender
		for _, f := range stores {
			contenders = append(contenders, contender{f.name, grouped(float64(f.calls*callEvents)) + " events", func(own *rig) (sample, error) {
				own.daemon = f.daemon
				return measure(f, own)
			}})
		}
		return r.compare(table, u, reps, contenders...)
	}
	// The daemons outlive a repetition, so they belong to the outer rig.
	if err := compare("scale/start", milliseconds, 1, func(f *filled, _ *rig) (sample, error) { return f.restart(r) }); err != nil {
		return err
	}
	if err := compare("scale/memory", bytesEach, 1, (*filled).memoryPerEvent); err != nil {
		return err
	}
	if err := compare("scale/disk", bytesEach, 1, (*filled).diskPerEvent); err != nil {
		return err
	}
	if err := compare("scale/resume", microseconds, r.reps, (*filled).resume); err != nil {
		return err
	}
	return compare("scale/append", eventsPerSecond, r.reps, (*filled).appendRate)
}

// call names a stored call. Neighbours in time are in different sessions, and
// the ids sort in no helpful order.
func (f *filled) call(i int) store.Key {
	id := func(n int) string { return fmt.Sprintf("%026x", uint64(n)*0x9e3779b97f4a7c15) }
	return store.Key{Session: id(i % max(1, f.calls/callsPerSession)), Stream: id(i)}
}

func (f *filled) open(r *rig) (err error) {
	f.events, err = r.serveLocal(f.url)
	f.daemon = r.daemon
	return err
}

func (f *filled) fill(r *rig) error {
	if err := f.open(r); err != nil {
		return err
	}
	events := slices.Repeat([][]byte{newEvent(eventBytes)}, callEvents)
	return parallel(r.ctx, 2048, f.calls, func(ctx context.Context, i int) error {
		_, err := f.events.Append(ctx, store.AppendRequest{Key: f.call(i), Events: events, Seal: true})
		return err
	})
}

// restart times the way from a SIGKILL to the first answer.
func (f *filled) restart(r *rig) (sample, error) {
	f.daemon.stop()
	start := time.Now()
	err := errors.Join(f.events.Close(), f.open(r))
	return sample{value: float64(time.Since(start)) / float64(time.Millisecond)}, err
}

func (f *filled) perEvent(total float64) sample {
	return sample{value: total / float64(f.calls*callEvents)}
}

func (f *filled) memoryPerEvent(r *rig) (sample, error) {
	total, err := f.daemon.liveBytes(r.ctx)
	return f.perEvent(total), err
}

func (f *filled) diskPerEvent(*rig) (sample, error) {
	info, err := os.Stat(strings.TrimPrefix(f.url, "bolt:"))
	if err != nil {
		return sample{}, err
	}
	return f.perEvent(float64(info.Size())), nil
}

// resume replays a random call from after its first event.
func (f *filled) resume(r *rig) (sample, error) {
	return r.latency(func(ctx context.Context) error {
		count := 0
		for _, err := range f.events.After(ctx, f.call(rand.N(f.calls)), 0, store.AfterOptions{}) {
			if count++; err != nil {
				return err
			}
		}
		if count != callEvents-1 {
			return fmt.Errorf("a resume gave %d events, not %d", count, callEvents-1)
		}
		return nil
	})
}

// appendRate takes back what it appends, so that the store keeps its size.
func (f *filled) appendRate(r *rig) (sample, error) {
	r.duration *= 3 // long enough for garbage collection to count
	measured, writers, err := r.appendLoad(f.events, 512, eventBytes, math.MaxInt)
	if err != nil {
		return sample{}, err
	}
	err = parallel(r.ctx, len(writers), len(writers), func(ctx context.Context, i int) error {
		return f.events.CloseSession(ctx, writers[i].key().SessionKey())
	})
	if err != nil {
		return sample{}, err
	}
	return measured, f.daemon.awaitIdle(r.ctx)
}
