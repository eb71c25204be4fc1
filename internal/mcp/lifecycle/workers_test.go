package lifecycle

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

func TestWorkersAreReusedAndThenEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New()
		defer l.Close()
		resting := func() bool {
			l.workers.mu.Lock()
			defer l.workers.mu.Unlock()
			return len(l.workers.resting) > 0
		}
		ran, release := make(chan struct{}, 3), make(chan struct{})
		for range cap(ran) {
			l.Go(func() { ran <- struct{}{}; <-release })
		}
		if synctest.Wait(); len(ran) != cap(ran) || resting() {
			t.Fatalf("%d of %d functions run at once, or a busy goroutine took another", len(ran), cap(ran))
		}
		close(release)
		if synctest.Wait(); !resting() {
			t.Fatal("no goroutine waits for more work")
		}
		time.Sleep(workerRest)
		if synctest.Wait(); resting() {
			t.Fatal("a goroutine outlasts its rest")
		}
	})
}

func TestRestingWorkerKeepsNothingOfItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New()
		defer l.Close()
		for run := range 2 {
			body := new([1 << 10]byte)
			held := weak.Make(body)
			l.Go(func() { body[0]++ })
			synctest.Wait()
			if runtime.GC(); held.Value() != nil {
				t.Fatalf("what run %d used is still held", run)
			}
		}
	})
}
