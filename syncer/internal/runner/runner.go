// Package runner makes calls to Redis end with their contexts, which go-redis does not.
package runner

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// MaxStranded bounds the goroutines and connections that a silent server can hold.
	MaxStranded = 16
	// StrandedFor is the longest that a stranded call counts. With no read timeout
	// it may never end, and must not bar the way to a server that has returned.
	StrandedFor = 5 * time.Second
	// lingerFor is ample for a call that heeds its context to return.
	lingerFor = 100 * time.Millisecond
)

// ErrSilent is the error of a call that was not started, since too many are stranded.
var ErrSilent = errors.New("earlier calls to Redis are still unanswered")

// A Runner runs the calls to one server. A call that is waiting for a reply when
// its context ends runs on until the client's own timeout: it is stranded, with a
// goroutine and a pooled connection. The Runner starts no call while MaxStranded
// are. When to try a failing server is the caller's choice.
type Runner struct{ stranded atomic.Int32 }

// Stranded returns how many calls are stranded now.
func (r *Runner) Stranded() int { return int(r.stranded.Load()) }

// Run returns work's error, or ctx's if that ends first. In that case work may
// still be running, and the caller must leave alone whatever it touches.
//
// When ctx ends, Run asks linger, unless that is nil, whether work is about to
// return a more telling error. If so, it waits a moment for that.
func (r *Runner) Run(ctx context.Context, work func() error, linger func() bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.stranded.Load() >= MaxStranded {
		return ErrSilent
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

func (r *Runner) strand(done <-chan error) {
	r.stranded.Add(1)
	go func() {
		defer r.stranded.Add(-1)
		select {
		case <-done:
		case <-time.After(StrandedFor):
		}
	}()
}
