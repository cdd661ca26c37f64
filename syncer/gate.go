package syncer

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// silenceAfter is how many stranded calls make a server count as silent.
	silenceAfter = 2
	// probeInterval is how often a silent server is tried.
	probeInterval = 500 * time.Millisecond
)

var errSilent = errors.New("earlier calls to Redis are still unanswered")

// A gate makes the calls to one server end with their contexts, which go-redis
// does not: a call that waits for a reply runs on until the client's own timeout,
// stranded, with a goroutine and a pooled connection. While the server is silent
// the gate lets few calls through, so that the pool has a connection to spare
// when it returns. The size of the pool bounds stranded calls in any case.
type gate struct {
	mu        sync.Mutex
	stranded  int
	answering bool // a call has succeeded since the last was stranded
	lastStart time.Time
}

// run returns work's error, or ctx's if that ends first. In that case work may
// still be running, and the caller must leave alone whatever it touches.
func (g *gate) run(ctx context.Context, work func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !g.admit() {
		return errSilent
	}
	done, left := make(chan error), make(chan struct{})
	go func() {
		err := work()
		select {
		case done <- err:
		case <-left:
			g.finish(err, 1)
		}
	}()
	select {
	case err := <-done:
		g.finish(err, 0)
		return err
	case <-ctx.Done():
		g.strand()
		close(left)
		return ctx.Err()
	}
}

func (g *gate) admit() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stranded >= silenceAfter && !g.answering && time.Since(g.lastStart) < probeInterval {
		return false
	}
	g.lastStart = time.Now()
	return true
}

func (g *gate) strand() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stranded, g.answering = g.stranded+1, false
}

func (g *gate) finish(err error, stranded int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stranded, g.answering = g.stranded-stranded, g.answering || err == nil
}
