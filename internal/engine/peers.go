package engine

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/wire"
)

const (
	// WarmUp is the age at which a node starts to hold part of the ledger. By then gossip has
	// told every peer of it, so they all move its tags at the same instant.
	WarmUp = 4 * allocation.Second
	// giveUpAfter is how long a peer keeps its tags while it does not answer.
	giveUpAfter = 2 * allocation.Second
	// A peer that has never spoken is greeted once a second at first. It may be of a release
	// that cannot answer, so after greetFor it is greeted only while Redis is down.
	greetFor = 10 * allocation.Second
)

// A peer is a node of the fleet that gossip sees, or this one.
type peer struct {
	wire.Sender // as it last said
	name        string
	hash        uint64
	line        *line // to its own ledger

	met                bool // it has spoken
	joinedAt, warmAt   micros
	greetAt, failingAt micros
	relayedAt          micros // when it last had this node pass a batch to Redis
}

func newPeer(name string, path Path, now micros) *peer {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	p := &peer{name: name, hash: hash.Sum64(), line: newLine(path, new(backlog)), joinedAt: now, relayedAt: -never}
	p.line.peer = p
	return p
}

func (d *Driver) findPeer(name string) (int, bool) {
	return slices.BinarySearchFunc(d.peers, name, func(p *peer, name string) int { return strings.Compare(p.name, name) })
}

// PeerJoined says that gossip has found a peer, or found it again.
func (d *Driver) PeerJoined(name string, now allocation.Micros) {
	if i, found := d.findPeer(name); !found {
		d.peers, d.rerouteAt = slices.Insert(d.peers, i, newPeer(name, ToPeer, now)), now
		d.census.Joined(name)
	}
}

// PeerLeft says that a peer said goodbye.
func (d *Driver) PeerLeft(name string, now allocation.Micros) {
	if d.removePeer(name, now) {
		d.census.Left()
	}
}

// PeerDied says that a peer fell silent. It may be alive beyond a partition.
func (d *Driver) PeerDied(name string, now allocation.Micros) {
	if d.removePeer(name, now) {
		d.census.Died(name)
	}
}

func (d *Driver) removePeer(name string, now micros) bool {
	i, found := d.findPeer(name)
	if found {
		d.takeBack(d.peers[i].line.backlog, now)
		d.peers, d.rerouteAt = slices.Delete(d.peers, i, i+1), now
	}
	return found
}

// hear takes in how a peer stands.
func (d *Driver) hear(p *peer, s wire.Sender, now micros) {
	s.Leaving = s.Leaving || p.Leaving // messages can overtake each other
	if d.deaf || !p.met || s.Leaving != p.Leaving || (s.Holders != p.Holders && now < WarmUp) {
		d.rerouteAt = now
	}
	d.deaf, d.heardAt = false, now
	if !p.met {
		p.met, p.warmAt = true, now-s.Age+WarmUp
	}
	if s.HasRedis && !p.HasRedis { // until every node has it again, each key has two ledgers
		for _, shard := range d.shards {
			shard.direct.Hasten(now)
			shard.relay.Hasten(now)
		}
	}
	p.Sender = s
}

// findHolders returns the nodes among which the ledger is divided where Redis has no part.
func (d *Driver) findHolders(now micros) []*peer {
	if d.engine.config.alone() {
		return []*peer{d.self}
	}
	if d.self.name == "" {
		return nil
	}
	able, expected := d.ablePeers(now)
	warm := slices.DeleteFunc(slices.Clone(able), func(p *peer) bool { return !d.reached(p.warmAt, now) })
	d.metHolders = d.metHolders || (expected > 0 && len(warm) >= expected)
	switch d.self.Holders = len(warm); {
	case len(able) == 0, now < WarmUp && !d.metHolders && len(warm) < expected: // it has yet to meet some
		return nil
	case (d.deaf || (len(able) == 1 && able[0] == d.self)) && !d.engine.config.NoRedis && d.census.Size(d.redisDown(), now) > 1:
		return nil // nobody answers, which is what on_outage is for
	case len(warm) > 0 || (len(able) == 1 && able[0] == d.self):
		return warm
	default:
		return []*peer{slices.MinFunc(able, func(a, b *peer) int { return cmp.Or(cmp.Compare(a.Born, b.Born), strings.Compare(a.name, b.name)) })}
	}
}

// ablePeers returns the nodes that answer and are staying, and the most holders that any of them sees.
func (d *Driver) ablePeers(now micros) (able []*peer, expected int) {
	for _, p := range d.peers {
		if d.greet(p, now); p.met && !p.Leaving && (!p.line.Down() || !d.reached(p.failingAt+giveUpAfter, now)) {
			able, expected = append(able, p), max(expected, p.Holders)
		}
	}
	if !d.Closed() {
		able = append(able, d.self)
	}
	return able, expected
}

// reached reports whether an instant has come, and if not has the routes reviewed when it does.
func (d *Driver) reached(instant, now micros) bool {
	if now < instant {
		d.rerouteAt = min(d.rerouteAt, instant)
	}
	return now >= instant
}

func (d *Driver) greet(p *peer, now micros) {
	if p.met || (now >= p.joinedAt+greetFor && d.hasRedis()) {
		return
	}
	if now >= p.greetAt {
		p.greetAt = now + allocation.Second
		d.post(p, &wire.Message{Kind: wire.Hello}, now)
	}
	d.rerouteAt = min(d.rerouteAt, p.greetAt)
}

// holderOf chooses by rendezvous hashing, so a node that comes or goes moves only its own tags.
func holderOf(tag int, holders []*peer) *peer {
	score := func(p *peer) uint64 { // SplitMix64
		x := p.hash + uint64(tag+1)*0x9e3779b97f4a7c15
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		return x ^ x>>31
	}
	return slices.MaxFunc(holders, func(a, b *peer) int { return cmp.Compare(score(a), score(b)) })
}

// nextRelay returns a peer through which to try Redis, or nil. They take turns, and those
// that say they have it come first.
func (d *Driver) nextRelay() (chosen *peer) {
	for i := range d.peers {
		p := d.peers[(uint64(i)+uint64(d.seq)*0x9e3779b1+d.self.hash>>1)%uint64(len(d.peers))]
		if p.met && !p.Leaving && !p.line.Down() && (chosen == nil || (p.HasRedis && !chosen.HasRedis)) {
			chosen = p
		}
	}
	return chosen
}
