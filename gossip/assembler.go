package gossip

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A partial message holds at most MaxPayload bytes, so these bound reassembly to
	// 4 MiB for each peer and 64 MiB in all. A peer sends one message's fragments at a
	// time, so it has several partial messages only through loss or reordering.
	maxPartialsPerPeer = 16
	maxPartials        = 256

	// A partial message of this age has lost a fragment.
	partialLifetime = time.Second
)

// A partial is a message of which some fragments have arrived.
type partial struct {
	from    string
	message uint32
	began   time.Time
	payload []byte
	arrived [maxFragments]bool
	missing int
}

// An assembler puts messages together from fragments that come in any order. When it
// is full it abandons the oldest, which is the likeliest to have lost a fragment.
type assembler struct {
	abandoned atomic.Uint64

	mu       sync.Mutex
	partials []*partial // oldest first
}

// add copies a fragment in. It returns the message if that is now whole, or else nil.
func (a *assembler) add(from string, f fragment, now time.Time) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := a.find(from, f.message)
	if i < 0 {
		a.makeRoom(from)
		i = len(a.partials)
		a.partials = append(a.partials, &partial{
			from: from, message: f.message, began: now, payload: make([]byte, f.size), missing: fragmentCount(f.size),
		})
	}
	p := a.partials[i]
	if f.size != len(p.payload) {
		return nil, fmt.Errorf("fragments of one message give its size as %d and %d bytes", len(p.payload), f.size)
	}
	if !p.arrived[f.index] {
		p.arrived[f.index] = true
		p.missing--
		copy(p.payload[f.index*packetPayload:], f.data)
	}
	if p.missing > 0 {
		return nil, nil
	}
	a.partials = slices.Delete(a.partials, i, i+1)
	return p.payload, nil
}

// find returns the index of a partial message, or -1. Those still arriving are the newest.
func (a *assembler) find(from string, message uint32) int {
	for i, p := range slices.Backward(a.partials) {
		if p.message == message && p.from == from {
			return i
		}
	}
	return -1
}

// makeRoom makes room for one more partial message from a peer.
func (a *assembler) makeRoom(from string) {
	held, oldest := 0, 0
	for i, p := range slices.Backward(a.partials) {
		if p.from == from {
			held, oldest = held+1, i
		}
	}
	switch {
	case held == maxPartialsPerPeer:
		a.abandon(oldest)
	case len(a.partials) == maxPartials:
		a.abandon(0)
	}
}

// expire abandons the partial messages that have reached partialLifetime.
func (a *assembler) expire(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.partials) > 0 && now.Sub(a.partials[0].began) >= partialLifetime {
		a.abandon(0)
	}
}

func (a *assembler) abandon(i int) {
	a.partials = slices.Delete(a.partials, i, i+1)
	a.abandoned.Add(1)
}
