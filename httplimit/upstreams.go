package httplimit

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/sony/gobreaker/v2"
)

// maxUpstreams bounds the hosts, and the paused keys, that a transport remembers.
const maxUpstreams = 4096

type breaker = gobreaker.TwoStepCircuitBreaker[struct{}]

// errNoVerdict marks an attempt that says nothing of the upstream's health: a 429,
// or one that the caller cancelled.
var errNoVerdict = errors.New("no verdict")

// upstreams is what a transport has learned from its answers.
type upstreams struct {
	settings gobreaker.Settings

	mu       sync.Mutex
	breakers *simplelru.LRU[string, *breaker]  // by host
	pauses   *simplelru.LRU[string, time.Time] // their ends, by key
}

func newUpstreams(breakAfter int, breakFor time.Duration) *upstreams {
	u := &upstreams{settings: gobreaker.Settings{
		Timeout:     breakFor,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= breakAfter },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoVerdict) },
	}}
	// These fail only for a size below 1.
	u.breakers, _ = simplelru.NewLRU[string, *breaker](maxUpstreams, nil)
	u.pauses, _ = simplelru.NewLRU[string, time.Time](maxUpstreams, nil)
	return u
}

func (u *upstreams) breaker(host string) *breaker {
	u.mu.Lock()
	defer u.mu.Unlock()
	b, known := u.breakers.Get(host)
	if !known {
		b = gobreaker.NewTwoStepCircuitBreaker[struct{}](u.settings)
		u.breakers.Add(host, b)
	}
	return b
}

// pause holds a key's calls for at least d.
func (u *upstreams) pause(key string, d time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if end, _ := u.pauses.Get(key); d > max(time.Until(end), 0) {
		u.pauses.Add(key, time.Now().Add(d))
	}
}

func (u *upstreams) pauseLeft(key string) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	end, _ := u.pauses.Get(key)
	return max(time.Until(end), 0)
}
