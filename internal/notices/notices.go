// Package notices broadcasts small payloads to all nodes of a fleet, the sender
// included, through Redis pub/sub.
//
// Notices are hints. One may be lost, and one may arrive twice when a connection
// breaks. A node that is not subscribed at the time never hears it.
//
// A [Channel] keeps two connections of its own, one to listen and one to publish,
// made with the dialer and the credentials of the client that it is given. So it
// never waits for that client's pool, and that client's hooks do not see it.
package notices

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
)

// MaxPayload is the size of the largest notice, in bytes.
const MaxPayload = 16 << 10

const (
	queueLength = 1024
	// answerTimeout is how long Redis may take to connect or to answer.
	answerTimeout = 2 * time.Second
	// The pause after a failure grows from firstPause to longestPause.
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
	// closeTimeout is how long Close waits for a goroutine that it cannot interrupt.
	closeTimeout = 200 * time.Millisecond
)

// A Channel is one node's end of the broadcast. It is safe for concurrent use.
type Channel struct {
	client redis.UniversalClient
	name   string
	queue  chan string

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	delivering sync.Mutex // held during onNotice, so that Close can wait for it
	onNotice   func(payload []byte)

	published, received, dropped atomic.Int64
	subscribed                   atomic.Bool
	lastFailure                  atomic.Pointer[failure]
}

type failure struct {
	err error
	at  time.Time
}

// Stats is what a Channel has done since it was opened.
type Stats struct {
	Published  int64 // notices that Redis accepted
	Received   int64
	Dropped    int64 // notices that were too large, found the queue full, or failed
	Subscribed bool
	Err        error // the last error, which may have passed since
	ErrAt      time.Time
}

// Open subscribes, in the background, to the channel PREFIX:v1:notices. Redis
// shares its channels among databases, so the name ends in ":N" for a database N
// other than 0. The client and the prefix must be ones that syncer.New accepts.
//
// onNotice is called for one notice at a time, and should return quickly. It must
// not keep the payload, or call Close.
func Open(client redis.UniversalClient, prefix string, onNotice func(payload []byte)) *Channel {
	c := &Channel{
		client:   client,
		name:     strings.TrimSuffix(prefix, ":") + ":v1:notices",
		queue:    make(chan string, queueLength),
		onNotice: onNotice,
	}
	if server, ok := client.(serverClient); ok && server.Options().DB != 0 {
		c.name += ":" + strconv.Itoa(server.Options().DB)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.running.Go(func() { c.keepRunning("subscribing to", c.listen) })
	c.running.Go(func() { c.keepRunning("publishing to", c.send) })
	return c
}

// Stats returns the channel's counters and state. It does no I/O.
func (c *Channel) Stats() Stats {
	s := Stats{
		Published:  c.published.Load(),
		Received:   c.received.Load(),
		Dropped:    c.dropped.Load(),
		Subscribed: c.subscribed.Load(),
	}
	if f := c.lastFailure.Load(); f != nil {
		s.Err, s.ErrAt = f.err, f.at
	}
	return s
}

// Close closes the channel's connections, and abandons what is still queued. Once
// it returns, onNotice is not called again. It may be called more than once.
//
// If the given client is asking a silent Sentinel or Cluster for an address, Close
// leaves that call behind, to end with the client's timeout or with the client.
func (c *Channel) Close() {
	c.delivering.Lock()
	c.cancel()
	c.delivering.Unlock()

	stopped := make(chan struct{})
	go func() {
		c.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(closeTimeout):
	}
}

// A session uses one server until that fails or the channel closes. It calls
// working whenever Redis has done what was asked.
type session func(server *redis.Options, working func()) error

// keepRunning runs one session after another, until the channel closes.
func (c *Channel) keepRunning(doing string, run session) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = firstPause, longestPause
	for {
		server, err := c.findServer()
		if err == nil {
			err = run(server, pauses.Reset)
		}
		c.fail(doing, err)
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

func (c *Channel) fail(doing string, err error) {
	if c.ctx.Err() == nil {
		c.lastFailure.Store(&failure{fmt.Errorf("%s %s: %w", doing, c.name, err), time.Now()})
	}
}
