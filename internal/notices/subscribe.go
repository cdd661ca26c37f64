package notices

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// pingAfter is how long a subscription may be quiet before it is tested. Meanwhile a node
// hears of closures with its polls.
const pingAfter = 10 * time.Second

// listen is the session that subscribes and delivers notices.
func (c *Channel) listen(server *redis.Options, working func()) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	dialOnce(ctx, server)
	client := redis.NewClient(server)
	defer client.Close()
	subscription := client.Subscribe(ctx)
	defer subscription.Close()
	if err := subscription.Subscribe(ctx, c.name); err != nil {
		return err
	}
	if _, err := subscription.ReceiveTimeout(ctx, answerTimeout); err != nil {
		return err
	}
	working()
	c.subscribed.Store(true)
	defer c.subscribed.Store(false)
	return c.receive(ctx, subscription)
}

// receive delivers notices until the connection breaks or falls silent.
func (c *Channel) receive(ctx context.Context, subscription *redis.PubSub) error {
	ping := time.AfterFunc(pingAfter, func() { _ = subscription.Ping(ctx) }) // if it fails, so does the read
	defer ping.Stop()
	var payload []byte
	for {
		reply, err := subscription.ReceiveTimeout(ctx, pingAfter+answerTimeout)
		if _, refused := errors.AsType[redis.Error](err); refused {
			c.fail("pinging on", err) // a refusal too shows that the connection is alive
		} else if err != nil {
			return err
		}
		if message, ok := reply.(*redis.Message); ok && len(message.Payload) <= MaxPayload {
			payload = append(payload[:0], message.Payload...)
			c.deliver(payload)
		}
		ping.Reset(pingAfter)
	}
}

func (c *Channel) deliver(payload []byte) {
	c.delivering.Lock()
	defer c.delivering.Unlock()
	if c.ctx.Err() == nil {
		c.received.Add(1)
		c.onNotice(payload)
	}
}

// dialOnce limits a client to one connection, which closes when ctx ends. Left
// alone, go-redis reconnects a subscription with no pause, and nothing can
// interrupt its handshake with a silent server.
func dialOnce(ctx context.Context, server *redis.Options) {
	dial := server.Dialer
	var dialed atomic.Bool
	server.Dialer = func(dialCtx context.Context, network, addr string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, net.ErrClosed
		}
		dialCtx, cancel := context.WithTimeout(dialCtx, answerTimeout)
		defer cancel()
		conn, err := dial(dialCtx, network, addr)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}
