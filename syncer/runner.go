package syncer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// maxStranded bounds the goroutines and connections that a silent server can hold.
	maxStranded = 16
	// strandedFor is the longest that a stranded call counts. With no read timeout
	// it may never end, and must not bar the way to a server that has returned.
	strandedFor = 5 * time.Second
	// lingerFor is ample for a call that heeds its context to return.
	lingerFor = 100 * time.Millisecond
)

var errSilent = errors.New("earlier calls to Redis are still unanswered")

// A runner makes the calls to one server end with their contexts, which go-redis
// does not. A call that waits for a reply runs on until the client's own timeout:
// it is stranded, with a goroutine and a pooled connection. The runner starts no
// call while maxStranded are. When to try a failing server is the caller's choice.
type runner struct{ stranded atomic.Int32 }

// run returns work's error, or ctx's if that ends first. In that case work may
// still be running, and the caller must leave alone whatever it touches.
//
// When ctx ends, run asks linger, unless that is nil, whether work is about to
// return a more telling error. If so, it waits a moment for that.
func (r *runner) run(ctx context.Context, work func() error, linger func() bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.stranded.Load() >= maxStranded {
		return errSilent
	}
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	if linger != nil && linger() {
		select {
		case err := <-done:
			return err
		case <-time.After(lingerFor):
		}
	}
	r.strand(done)
	return ctx.Err()
}

func (r *runner) strand(done <-chan error) {
	r.stranded.Add(1)
	go func() {
		defer r.stranded.Add(-1)
		select {
		case <-done:
		case <-time.After(strandedFor):
		}
	}()
}
