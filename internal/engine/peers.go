package engine

import (
	"slices"
	"strings"

	"github.com/weir/weir/allocation"
)

const (
	// maxFanout bounds the messages of one tick. A larger fleet hears in turns.
	maxFanout = 64
	// forgetAfter is how long a silent peer is taken to hold what it announced.
	forgetAfter = 30 * allocation.Second
	// maxDead bounds the memory of peers that died.
	maxDead = 4096
)

// peers is the fleet as gossip shows it.
type peers struct {
	alive []*peer  // by name
	dead  []string // oldest first
	// registered is the fleet's size at the last heartbeat; left and died count
	// the peers that have done so since.
	registered, left, died int
	// lapsesAt is when Redis would have dropped those of registered that were gone
	// by then, or never while that is only the expected size.
	lapsesAt micros
	turn     int // of the fanout
}

type peer struct {
	name    string
	heardAt micros
	last    announcement
}

func (p *peers) find(name string) (int, bool) {
	return slices.BinarySearchFunc(p.alive, name, func(a *peer, name string) int { return strings.Compare(a.name, name) })
}

func (p *peers) remove(name string) bool {
	i, found := p.find(name)
	if found {
		p.alive = slices.Delete(p.alive, i, i+1)
	}
	return found
}

func (p *peers) register(nodes int, now micros) {
	p.registered, p.left, p.died, p.lapsesAt = nodes, 0, 0, now+allocation.HeartbeatLife
}

// PeerJoined says that gossip has found a peer, or found it again. Driver.
func (e *Engine) PeerJoined(name string, now allocation.Micros) {
	p := &e.peers
	if i, found := p.find(name); !found {
		p.alive = slices.Insert(p.alive, i, &peer{name: name})
	}
	if i := slices.Index(p.dead, name); i >= 0 {
		p.dead, p.died = slices.Delete(p.dead, i, i+1), max(p.died-1, 0)
	}
	e.membershipChanged(now)
}

// PeerLeft says that a peer said goodbye. Driver.
func (e *Engine) PeerLeft(name string, now allocation.Micros) {
	if e.peers.remove(name) {
		e.peers.left++
		e.membershipChanged(now)
	}
}

// PeerDied says that a peer fell silent. It may be alive beyond a partition. Driver.
func (e *Engine) PeerDied(name string, now allocation.Micros) {
	if p := &e.peers; p.remove(name) {
		p.dead, p.died = append(p.dead[max(len(p.dead)-maxDead+1, 0):], name), p.died+1
		e.membershipChanged(now)
	}
}

func (e *Engine) membershipChanged(now micros) {
	e.resize(now)
	e.publish()
}

// Receive takes in a peer's gossip. Driver.
func (e *Engine) Receive(from string, payload []byte, now allocation.Micros) error {
	news, err := decodeAnnouncement(payload)
	if err != nil {
		return err
	}
	if i, found := e.peers.find(from); found && news.seq > e.peers.alive[i].last.seq {
		sender := e.peers.alive[i]
		// A node without traffic would take a heartbeat or two to notice an outage.
		if news.base > 0 && sender.last.base == 0 && !e.closed.Load() {
			e.heart.next = min(e.heart.next, now)
		}
		// And until every node has noticed its end, shares come on top of the limit.
		if news.base == 0 && sender.last.base > 0 {
			for _, s := range e.shards {
				s.hasten(now)
			}
		}
		sender.last, sender.heardAt = news, now
	}
	return nil
}

// cutOff reports whether the peer has lost Redis, as far as it last said.
func (p *peer) cutOff(now micros) bool { return p.last.base > 0 && now-p.heardAt < forgetAfter }

// speaking reports whether it has said so lately.
func (p *peers) speaking(one *peer, now micros) bool {
	ticks := micros(len(p.alive)/maxFanout + 4)
	return one.cutOff(now) && now-one.heardAt < ticks*balanceEvery
}

// size returns the number of nodes among which limits are divided. Dead peers
// are still counted, since they may be serving beyond a partition, unless most
// of the fleet is on this side and has lost Redis too. The same goes for nodes
// that Redis counted and gossip has never found, as just after a deploy.
func (p *peers) size(now micros) int {
	alive, speaking := len(p.alive)+1, 1
	for _, one := range p.alive {
		if p.speaking(one, now) {
			speaking++
		}
	}
	all := max(p.registered-p.left, alive+p.died)
	switch {
	case 2*speaking <= all:
		return all
	case now >= p.lapsesAt:
		return alive
	default:
		return max(all-len(p.dead), alive)
	}
}

// audience returns the peers to gossip to in this tick.
func (p *peers) audience() []string {
	names := make([]string, min(len(p.alive), maxFanout))
	for i := range names {
		p.turn = (p.turn + 1) % len(p.alive)
		names[i] = p.alive[p.turn].name
	}
	return names
}

// resize works out the node's even share, and returns the factor by which the
// even shares of the cut-off nodes are scaled to stay within the whole.
func (e *Engine) resize(now micros) (scale fraction) {
	e.fleet.Nodes = e.peers.size(now)
	base := 1 / fraction(e.fleet.Nodes)
	total := base
	for _, one := range e.peers.alive {
		if one.cutOff(now) {
			total += one.last.base
		}
	}
	scale = min(1, 1/total)
	e.fleet.Share = base * scale
	return scale
}
