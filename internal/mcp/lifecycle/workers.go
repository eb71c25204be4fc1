package lifecycle

import (
	"sync"
	"time"
)

// workerRest is the longest that a goroutine waits for more work before it ends.
const workerRest = time.Second

// workers hands functions to goroutines that have run one before. New ones grow
// their stacks three times in a quick call, which is a twentieth of the call's cost.
type workers struct {
	all sync.WaitGroup

	mu        sync.Mutex
	resting   []chan func() // the last has the warmest stack
	dismissal *time.Timer   // nil unless it is running
	closed    bool
}

// run never waits: if no goroutine is free, it starts one.
func (w *workers) run(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.resting) - 1
	if last < 0 {
		w.all.Go(func() { w.work(f) })
		return
	}
	w.resting[last] <- f
	w.resting = w.resting[:last]
}

func (w *workers) work(f func()) {
	for next := make(chan func(), 1); f != nil; f = <-next {
		f()
		if !w.rest(next) {
			return
		}
	}
}

func (w *workers) rest(next chan func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	w.resting = append(w.resting, next)
	if w.dismissal == nil {
		w.dismissal = time.AfterFunc(workerRest, func() { w.dismiss(false) })
	}
	return true
}

// dismiss ends the goroutines that are resting. If it is for good, none rests again.
func (w *workers) dismiss(forGood bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, next := range w.resting {
		close(next)
	}
	w.resting, w.dismissal, w.closed = nil, nil, w.closed || forGood
}
