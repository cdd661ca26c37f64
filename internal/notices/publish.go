package notices

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// connectionLife bounds how long notices go to a primary that was demoted behind
// the same address. A replica accepts PUBLISH, but tells only its own subscribers.
const connectionLife = 30 * time.Second

// Publish queues a copy of the payload for all nodes. It never blocks: it drops a
// notice that is larger than MaxPayload or finds the queue full.
func (c *Channel) Publish(payload []byte) {
	if len(payload) > MaxPayload {
		c.fail("publishing to", fmt.Errorf("a notice has %d bytes; the most is %d", len(payload), MaxPayload))
		c.dropped.Add(1)
		return
	}
	select {
	case c.queue <- string(payload):
	default:
		c.dropped.Add(1)
	}
}

// send is the session that empties the queue. It connects at the first notice.
func (c *Channel) send(server *redis.Options, working func()) error {
	server.ConnMaxLifetime = connectionLife
	server.MaxRetries, server.MinRetryBackoff = 1, -1 // Redis may have closed the idle connection
	client := redis.NewClient(server)
	defer client.Close()
	defer context.AfterFunc(c.ctx, func() { _ = client.Close() })() // interrupts a read
	for {
		select {
		case <-c.ctx.Done():
			return c.ctx.Err()
		case first := <-c.queue:
			if err := c.sendQueued(client.Pipeline(), first); err != nil {
				return err
			}
			working()
		}
	}
}

// sendQueued publishes a notice, and those queued behind it, in one round trip.
func (c *Channel) sendQueued(pipeline redis.Pipeliner, first string) error {
	ctx, cancel := context.WithTimeout(c.ctx, answerTimeout)
	defer cancel()
	pipeline.Publish(ctx, c.name, first)
	for range len(c.queue) {
		pipeline.Publish(ctx, c.name, <-c.queue)
	}
	count := int64(pipeline.Len())
	if _, err := pipeline.Exec(ctx); err != nil {
		c.dropped.Add(count)
		return err
	}
	c.published.Add(count)
	return nil
}
