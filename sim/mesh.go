package sim

import (
	"fmt"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// How long memberlist takes to change its mind, for each observer on its own.
const (
	earliestDeath, latestDeath = 5 * allocation.Second, 8 * allocation.Second
	earliestMerge, latestMerge = 500 * allocation.Millisecond, 3 * allocation.Second
	latestGoodbye              = 200 * allocation.Millisecond
)

// A mesh is gossip: each process's belief about the others, and their messages.
// A nil mesh is a fleet without gossip.
type mesh struct {
	world    *world
	byName   map[string]*process
	messages int64
}

// A link is what one process believes of another.
type link struct {
	joined    bool // as its engine was last told
	reachable bool // in truth
	changes   int  // of reachable; a verdict that is on its way lapses with one
}

func (m *mesh) connected(a, b *process) bool {
	return !slices.ContainsFunc(m.world.active, func(f *Fault) bool { return f.separates(a.node, b.node) })
}

// add introduces a new process and the others to each other.
func (m *mesh) add(p *process) {
	if m == nil {
		return
	}
	m.byName[p.name], p.links = p, make(map[*process]*link)
	m.review(p)
	for _, other := range m.world.running {
		m.observe(p, other)
	}
}

// remove has the others find out that a process has ended, at once if it says goodbye.
func (m *mesh) remove(p *process, goodbye bool) {
	if m == nil {
		return
	}
	delete(m.byName, p.name)
	p.links = nil
	m.review(p)
	for _, other := range m.world.running {
		if goodbye && m.connected(p, other) {
			other.after(m.world.between(0, latestGoodbye), func() {
				delete(other.links, p)
				other.driver.PeerLeft(p.name, other.clock())
				other.stepSoon()
			})
		}
	}
}

// review has every process notice, in time, whether it can reach p.
func (m *mesh) review(p *process) {
	if m == nil {
		return
	}
	for _, observer := range m.world.running {
		m.observe(observer, p)
	}
}

func (m *mesh) observe(observer, p *process) {
	reachable, l := observer != p && !p.ended && !p.paused && m.connected(observer, p), observer.links[p]
	if l == nil && reachable {
		l = new(link)
		observer.links[p] = l
	}
	if l == nil || l.reachable == reachable {
		return
	}
	l.reachable = reachable
	l.changes++
	changes, delay := l.changes, m.world.between(earliestDeath, latestDeath)
	if reachable {
		delay = m.world.between(earliestMerge, latestMerge)
	}
	observer.after(delay, func() {
		if l.changes == changes && observer.links[p] == l {
			observer.believe(p, l)
		}
	})
}

func (p *process) believe(peer *process, l *link) {
	switch {
	case l.reachable && !l.joined:
		p.driver.PeerJoined(peer.name, p.clock())
	case !l.reachable && l.joined:
		p.driver.PeerDied(peer.name, p.clock())
	}
	if l.joined = l.reachable; !l.joined {
		delete(p.links, peer)
	}
	p.stepSoon()
}

func (m *mesh) send(from *process, message engine.Message) {
	if m.world.now >= 0 {
		m.messages++
	}
	to := m.byName[message.Peer]
	if to == nil || !m.connected(from, to) {
		return
	}
	receive := func() {
		if err := to.driver.Receive(from.name, message.Payload, to.clock()); err != nil {
			m.world.fail(fmt.Errorf("node %d refused a message of node %d: %w", to.node, from.node, err))
		}
		to.stepSoon()
	}
	m.world.carry(from.node, to.node, 0, func() { to.do(receive) })
}
