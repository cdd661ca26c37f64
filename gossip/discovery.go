package gossip

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// How long an address is tried after it was last mentioned, or its peer died.
	mentionMemory = time.Minute
	deathMemory   = time.Hour

	seedInterval  = 5 * time.Second
	sweepInterval = 250 * time.Millisecond

	// Retries double from firstRetry. An address that answers but is no member's,
	// such as a load balancer's, is worth fewer of them than one that is silent.
	firstRetry    = 500 * time.Millisecond
	silentRetry   = 4 * time.Second
	answeredRetry = 30 * time.Second

	maxLeads           = 4096
	maxConcurrentJoins = 8
)

// A lead is an address at which there may be a peer.
type lead struct {
	addr     netip.AddrPort
	expires  time.Time
	due      time.Time     // of the next attempt; zero, so first in line, for a new lead
	backoff  time.Duration // before that attempt
	answered bool          // at the last attempt
	busy     bool
}

// discovery keeps trying to join the leads that are not members.
type discovery struct {
	self   netip.AddrPort
	roster *roster
	join   func(netip.AddrPort) error
	news   chan struct{}

	mu      sync.Mutex
	leads   map[netip.AddrPort]*lead
	joining int
}

func newDiscovery(self netip.AddrPort, r *roster, join func(netip.AddrPort) error) *discovery {
	return &discovery{self: self, roster: r, join: join, news: make(chan struct{}, 1), leads: map[netip.AddrPort]*lead{}}
}

// remember makes addr a lead for at least the given time.
func (d *discovery) remember(addr netip.AddrPort, memory time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.leads[addr]
	if l == nil {
		if addr == d.self || len(d.leads) == maxLeads {
			return
		}
		l = &lead{addr: addr}
		d.leads[addr] = l
		signal(d.news)
	}
	if expires := time.Now().Add(memory); expires.After(l.expires) {
		l.expires = expires
	}
}

func (d *discovery) forget(addr netip.AddrPort) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.leads, addr)
}

func (d *discovery) run(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.news:
		case <-sweep.C:
		}
		for _, l := range d.claim() {
			attempts.Go(func() { d.settle(l, d.join(l.addr) == nil) })
		}
	}
}

// claim returns the leads to try now, the longest overdue first.
func (d *discovery) claim() []*lead {
	members := d.roster.certainAddrs()
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	var due []*lead
	for addr, l := range d.leads {
		if now.After(l.expires) {
			delete(d.leads, addr)
		} else if !members[addr] && !l.busy && !now.Before(l.due) {
			due = append(due, l)
		}
	}
	slices.SortFunc(due, func(a, b *lead) int { return a.due.Compare(b.due) })
	due = due[:min(len(due), maxConcurrentJoins-d.joining)]
	for _, l := range due {
		l.busy = true
	}
	d.joining += len(due)
	return due
}

// settle schedules the next attempt. Even a success needs one: a peer that was
// taken for dead is let back only after it has learnt of that and denied it.
func (d *discovery) settle(l *lead, answered bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	longest := silentRetry
	if answered {
		longest = answeredRetry
	}
	if answered != l.answered {
		l.backoff = 0
	}
	l.backoff = min(max(2*l.backoff, firstRetry), longest)
	l.due, l.answered, l.busy = time.Now().Add(jitter(l.backoff)), answered, false
	d.joining--
}

// watchSeed keeps a seed's addresses among the leads. The last answer stands while
// DNS fails.
func (d *discovery) watchSeed(ctx context.Context, nw network, seed endpoint, log *logbook) {
	var addrs []netip.AddrPort
	for ctx.Err() == nil {
		if fresh, err := seed.resolve(ctx, nw); err == nil {
			addrs = fresh
		} else {
			log.warn("gossip cannot resolve a seed", "seed", seed.host, "error", err)
		}
		for _, addr := range addrs {
			d.remember(addr, mentionMemory)
		}
		sleep(ctx, jitter(seedInterval))
	}
}

// jitter returns between half of d and d, so that a fleet does not retry in step.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }
