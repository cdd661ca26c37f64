package httplimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sony/gobreaker/v2"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
)

// TransportOptions sets up NewTransport. The zero value is ready to use.
type TransportOptions struct {
	// Base sends the requests. Nil means http.DefaultTransport.
	Base http.RoundTripper
	// Key returns a request's key under the rule. The default is its host, in lower
	// case and without a port.
	Key func(*http.Request) string
	// Cost returns what each attempt at a request costs. The default is 1.
	Cost func(*http.Request) int64

	// MaxAttempts is the most times that a request is sent. The default is 3; 1 never retries.
	MaxAttempts int
	// Backoff is the mean wait before the first retry. It doubles for each further
	// one, and each is drawn from half to one and a half times that. The default is 200 ms.
	Backoff time.Duration
	// MaxRetryAfter is the longest Retry-After that a call waits out, and the most
	// that Backoff grows to. The default is 30 s.
	MaxRetryAfter time.Duration

	// BreakAfter is how many attempts in a row must fail, with an error or a 5xx
	// status, for calls to that host to stop. The default is 5.
	BreakAfter int
	// BreakFor is how long they stop before one is let through. The default is 10 s.
	BreakFor time.Duration
}

// The reasons that a transport does not send a request. Test for them with errors.Is.
var (
	// ErrLimited means that the rule had no room within its queue's bounds, or that
	// the upstream has asked for a longer pause than the call can wait.
	ErrLimited = errors.New("not sent: rate limited")
	// ErrUpstreamFailing means that calls to the host have stopped for a while.
	ErrUpstreamFailing = errors.New("not sent: the upstream keeps failing")
)

// NewTransport returns a polite client's transport. Each attempt first waits for
// room under the rule, as node.Rule.WaitN does, so that the whole fleet keeps to it.
// Under an in_flight limit it holds a slot until the response's body has been read or
// closed, and none while it waits to retry.
//
// It retries after an error, 429, 502, 503 or 504, if the method is idempotent or
// the request has an Idempotency-Key, and its body can be read again. When it stops
// retrying, the caller gets the last answer. A Retry-After with 429 or 503 holds
// all of this transport's calls for that key, but not those of other processes.
func NewTransport(rule *node.Rule, options TransportOptions) http.RoundTripper {
	o := options
	if o.Base == nil {
		o.Base = http.DefaultTransport
	}
	if o.Key == nil {
		o.Key = func(r *http.Request) string { return gateway.HostName(r.URL.Host) }
	}
	if o.Cost == nil {
		o.Cost = func(*http.Request) int64 { return 1 }
	}
	o.MaxAttempts, o.BreakAfter = positiveOr(o.MaxAttempts, 3), positiveOr(o.BreakAfter, 5)
	o.Backoff, o.MaxRetryAfter = positiveOr(o.Backoff, 200*time.Millisecond), positiveOr(o.MaxRetryAfter, 30*time.Second)
	o.BreakFor = positiveOr(o.BreakFor, 10*time.Second)
	return &transport{TransportOptions: o, rule: rule, upstreams: newUpstreams(o.BreakAfter, o.BreakFor)}
}

func positiveOr[T int | time.Duration](value, otherwise T) T { return cmp.Or(max(value, 0), otherwise) }

type transport struct {
	TransportOptions
	rule      *node.Rule
	upstreams *upstreams
}

// A call is one request through all its attempts.
type call struct {
	*transport
	ctx     context.Context
	key     string
	cost    int64
	breaker *breaker
	turn    *node.Reservation // of the latest attempt
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	c := call{t, r.Context(), t.Key(r), t.Cost(r), t.upstreams.breaker(r.URL.Host), new(node.Reservation)}
	var response *http.Response
	defer func() {
		if response == nil {
			c.turn.Release()
		} else if c.turn.HoldsSlot() {
			releaseAtEnd(c.ctx, response, c.turn.Release)
		}
	}()
	response, err := c.attempts(r)
	return response, err
}

// attempts sends a request until it has an answer that is final.
func (c *call) attempts(r *http.Request) (*http.Response, error) {
	if err := c.awaitTurn(0); err != nil {
		closeBody(r)
		return nil, err
	}
	delays := backoff.ExponentialBackOff{InitialInterval: c.Backoff, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: c.MaxRetryAfter}
	for attempt := 1; ; attempt++ {
		response, err := c.send(r)
		if attempt == c.MaxAttempts || !repeatable(r) || !worthRetrying(response, err) {
			return response, err
		}
		// The answer is kept until the next attempt is sure, to be returned if it is not.
		if c.awaitTurn(delays.NextBackOff()) == nil {
			if again, ok := rewind(r); ok {
				discard(response)
				r = again
				continue
			}
		}
		if c.ctx.Err() != nil {
			discard(response)
			return nil, context.Cause(c.ctx)
		}
		return response, err
	}
}

// awaitTurn waits out the key's pause and then delay, and takes room under the rule.
func (c *call) awaitTurn(delay time.Duration) error {
	for {
		c.turn.Release()
		if c.breaker.State() == gobreaker.StateOpen {
			return ErrUpstreamFailing
		}
		pause := c.upstreams.pauseLeft(c.key)
		if pause > 0 && delay == 0 {
			delay = jitter(c.Backoff) // so that the held calls do not all return at once
		}
		if deadline, ok := c.ctx.Deadline(); pause > c.MaxRetryAfter || ok && pause+delay > max(time.Until(deadline), 0) {
			return fmt.Errorf("%w: the upstream asks for a pause of %s", ErrLimited, pause.Round(time.Millisecond))
		}
		if err := sleep(c.ctx, pause+delay); err != nil {
			return err
		}
		c.turn = c.rule.AcquireWait(c.ctx, c.key, c.cost)
		if d := &c.turn.Decision; !d.Allowed {
			return cmp.Or(context.Cause(c.ctx), fmt.Errorf("%w by rule %s: %s", ErrLimited, d.Rule, d.Reason))
		}
		if c.upstreams.pauseLeft(c.key) == 0 { // none began while this call waited
			return nil
		}
		delay = 0
	}
}

// send makes one attempt, and learns from its answer.
func (c *call) send(r *http.Request) (*http.Response, error) {
	done, err := c.breaker.Allow()
	if err != nil {
		closeBody(r)
		return nil, ErrUpstreamFailing
	}
	health := errNoVerdict
	defer func() { done(health) }()

	response, err := c.Base.RoundTrip(r)
	switch {
	case err != nil:
		if !errors.Is(c.ctx.Err(), context.Canceled) {
			health = err
		}
		return nil, err
	case response.StatusCode >= http.StatusInternalServerError:
		health = ErrUpstreamFailing
	case response.StatusCode != http.StatusTooManyRequests:
		health = nil
	}
	if response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusServiceUnavailable {
		c.upstreams.pause(c.key, retryAfter(response.Header))
	}
	return response, nil
}

// CloseIdleConnections lets http.Client's method of that name reach Base.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}
