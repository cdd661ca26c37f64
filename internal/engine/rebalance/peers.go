package rebalance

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

// rosterMemory is how many heartbeats in a row must show a smaller fleet before the
// node believes it. After an outage the roster is empty, and fills as nodes return.
const rosterMemory = 3

// peers is the fleet as Redis and gossip show it.
type peers struct {
	alive []*peer  // by name
	dead  []string // oldest first
	// rosters is the fleet's size at the last heartbeats, latest first; left and died
	// count the peers that have done so since.
	rosters    [rosterMemory]int
	left, died int
	// lapsesAt is when Redis would have dropped those on its roster that were gone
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

func (p *peers) registered() int { return slices.Max(p.rosters[:]) }

// Heartbeat takes in the fleet's size from the answer to a heartbeat.
func (r *Rebalancer) Heartbeat(nodes int, now allocation.Micros) {
	p := &r.peers
	for i := rosterMemory - 1; i > 0; i-- {
		p.rosters[i] = p.rosters[i-1] - p.left
	}
	p.rosters[0], p.left, p.died, p.lapsesAt = nodes, 0, 0, now+allocation.HeartbeatLife
}

// HeartbeatFailed says that a heartbeat got no answer.
func (r *Rebalancer) HeartbeatFailed() { r.peers.believe(r.peers.registered()) }

func (p *peers) believe(nodes int) {
	for i := range p.rosters {
		p.rosters[i] = nodes
	}
}

// Roster returns the fleet's size by the last heartbeat alone, or by gossip if that is larger.
func (r *Rebalancer) Roster() int {
	p := &r.peers
	return max(p.rosters[0]-p.left, len(p.alive)+1+p.died)
}

// Joined says that gossip has found a peer, or found it again.
func (r *Rebalancer) Joined(name string) {
	p := &r.peers
	if i, found := p.find(name); !found {
		p.alive = slices.Insert(p.alive, i, &peer{name: name})
	}
	if i := slices.Index(p.dead, name); i >= 0 {
		p.dead, p.died = slices.Delete(p.dead, i, i+1), max(p.died-1, 0)
	}
}

// Left says that a peer said goodbye.
func (r *Rebalancer) Left(name string) {
	if r.peers.remove(name) {
		r.peers.left++
	}
}

// Died says that a peer fell silent. It may be alive beyond a partition.
func (r *Rebalancer) Died(name string) {
	if p := &r.peers; p.remove(name) {
		p.dead, p.died = append(p.dead[max(len(p.dead)-maxDead+1, 0):], name), p.died+1
	}
}

// A Change is what a peer's announcement says that its last one did not.
type Change uint8

// The changes.
const (
	NoChange Change = iota
	LostRedis
	RegainedRedis
)

// Receive takes in a peer's announcement.
func (r *Rebalancer) Receive(from string, payload []byte, now allocation.Micros) (Change, error) {
	news, err := decodeAnnouncement(payload)
	i, found := r.peers.find(from)
	if err != nil || !found || news.seq <= r.peers.alive[i].last.seq {
		return NoChange, err
	}
	sender := r.peers.alive[i]
	before := sender.last.base
	sender.last, sender.heardAt = news, now
	switch {
	case news.base > 0 && before == 0:
		return LostRedis, nil
	case news.base == 0 && before > 0:
		return RegainedRedis, nil
	default:
		return NoChange, nil
	}
}

// cutOff reports whether the peer has lost Redis, as far as it last said.
func (p *peer) cutOff(now micros) bool { return p.last.base > 0 && now-p.heardAt < forgetAfter }

// speaking reports whether it has said so lately.
func (p *peers) speaking(one *peer, now micros) bool {
	ticks := micros(len(p.alive)/maxFanout + 4)
	return one.cutOff(now) && now-one.heardAt < ticks*TickEvery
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
	all := max(p.registered()-p.left, alive+p.died)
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

// An Even is a node's part of the keys whose shares do not follow their traffic.
type Even struct {
	// Nodes is the number among which limits are divided.
	Nodes int
	// Share is 1/Nodes, or less if the cut-off nodes' even shares would sum past 1.
	Share allocation.Fraction
	scale fraction // Share, over 1/Nodes
}

// Even returns the node's even share.
func (r *Rebalancer) Even(now allocation.Micros) Even {
	nodes := r.peers.size(now)
	base := 1 / fraction(nodes)
	total := base
	for _, one := range r.peers.alive {
		if one.cutOff(now) {
			total += one.last.base
		}
	}
	scale := min(1, 1/total)
	return Even{nodes, base * scale, scale}
}
