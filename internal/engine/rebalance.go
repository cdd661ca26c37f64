package engine

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

const (
	balanceEvery = 200 * allocation.Millisecond
	// maxBalanced is how many keys have their shares moved. The rest of
	// maxStakes is for keys on their way back to even shares.
	maxBalanced = 24
	// maxCandidates bounds the busy keys that are remembered between ticks.
	maxCandidates = 4096
	// maxStalled bounds the keys whose buckets can be found by their ID.
	maxStalled = 1 << 16
	// busyFor is how long a key counts as busy after it last was.
	busyFor = 2 * allocation.Second
	// farewells is how many ticks a node goes on saying that it has Redis again.
	farewells = 5
)

// A balancer moves the shares of busy keys to the nodes with the traffic, while
// Redis is out of reach. There is no leader and no agreement: each node lowers
// its own share at once, and raises it only into what its peers have announced
// free, so lost messages leave quota unused rather than used twice.
type balancer struct {
	keys      map[allocation.KeyID]*balanced
	stalled   map[allocation.KeyID]*localbucket.Bucket // every key with requests here
	seq       uint64
	last      micros
	next      micros
	farewells int
}

// balanced is one key that is busy here or on a peer.
type balanced struct {
	stake
	offered   tokens // since the last tick
	sawBusy   bool   // likewise
	busyUntil micros
	staked    bool // announced; if not, the node holds its even share
}

func (b *balancer) observe(key allocation.KeyID, bucket *localbucket.Bucket, load localbucket.Load) {
	if b.stalled == nil {
		b.stalled = make(map[allocation.KeyID]*localbucket.Bucket)
	}
	if len(b.stalled) < maxStalled || b.stalled[key] != nil {
		b.stalled[key] = bucket
	}
	k := b.keys[key]
	if k == nil {
		if !load.Busy || len(b.keys) >= maxCandidates {
			return
		}
		k = b.track(key)
	}
	k.offered, k.sawBusy = k.offered+load.Offered, k.sawBusy || load.Busy
}

func (b *balancer) track(key allocation.KeyID) *balanced {
	if b.keys == nil {
		b.keys = make(map[allocation.KeyID]*balanced)
	}
	b.keys[key] = &balanced{stake: stake{key: key}}
	return b.keys[key]
}

// rebalance runs a tick if one is due, and returns when the next is.
func (e *Engine) rebalance(now micros, work *Work) micros {
	b := &e.balance
	cutOff := e.Health().ShardsDown > 0 && !e.closed.Load()
	if !cutOff && b.farewells == 0 {
		b.keys, b.stalled = nil, nil
		return never
	}
	if now < b.next {
		return b.next
	}
	scale := e.resize(now)
	b.seq++
	news := announcement{seq: b.seq}
	if cutOff {
		e.measure(now)
		firstTick := b.farewells < farewells
		news.base, b.farewells = 1/fraction(e.fleet.Nodes), farewells
		news.stakes, e.fleet.Shares = e.divide(scale, firstTick, now)
	} else {
		b.keys, e.fleet.Shares = nil, nil
		b.farewells--
	}
	e.publish()
	work.Gossip, work.Peers = news.encode(), e.peers.audience()
	b.last, b.next = now, now+balanceEvery
	return b.next
}

// measure updates this node's own stake in each key.
func (e *Engine) measure(now micros) {
	b := &e.balance
	seconds := float64(min(max(now-b.last, balanceEvery), 5*balanceEvery)) / float64(allocation.Second)
	for _, k := range b.keys {
		k.demand += (float64(k.offered)/seconds - k.demand) / 3
		if k.sawBusy {
			k.busyUntil = now + busyFor
		}
		k.offered, k.sawBusy, k.busy = 0, false, now < k.busyUntil
	}
}

// divide sets the node's share of each key that it has a stake in.
func (e *Engine) divide(scale fraction, firstTick bool, now micros) ([]stake, map[allocation.KeyID]localbucket.Share) {
	markets := e.markets(scale, now)
	room := maxStakes
	for _, m := range markets {
		if m.own != nil && m.own.staked {
			room--
		}
	}
	var stakes []stake
	shares := make(map[allocation.KeyID]localbucket.Share)
	for rank, m := range markets {
		wanted := m.busy && rank < maxBalanced
		if wanted && room > 0 && (m.own == nil || !m.own.staked) {
			if m.own == nil {
				m.own = e.balance.track(m.key)
			}
			m.own.staked, m.own.share, room = true, e.fleet.Share, room-1
		}
		if m.own == nil {
			continue
		}
		// In its first tick, a node that has seen no request may just not have had the time.
		if m.own.staked && (m.own.demand > 0 || !firstTick) {
			m.own.share = m.nextShare(e.fleet.Share, wanted)
		}
		if !wanted && (!m.own.staked || m.own.share >= 0.99*e.fleet.Share) {
			if m.own.staked = false; !m.own.busy {
				delete(e.balance.keys, m.key)
			}
		}
		if m.own.staked {
			m.own.unspent = e.unspent(m.key, now)
			stakes, shares[m.key] = append(stakes, m.own.stake), localbucket.Share{Fraction: m.own.share, Unspent: m.unspent}
		}
	}
	return stakes, shares
}

// unspent returns how much of its share of a key's windows the node has left,
// or zero if it cannot tell.
func (e *Engine) unspent(key allocation.KeyID, now micros) fraction {
	b := e.balance.stalled[key]
	if b == nil && len(e.balance.stalled) < maxStalled {
		return 1
	}
	if b == nil || !e.table.Lock(b, now, &e.turn) {
		return 0
	}
	defer e.turn.Unlock()
	return e.turn.Unspent()
}

// markets gathers what is known of each key, busiest first.
func (e *Engine) markets(scale fraction, now micros) []*market {
	byKey := make(map[allocation.KeyID]*market)
	var markets []*market
	marketFor := func(key allocation.KeyID) *market {
		if byKey[key] == nil {
			byKey[key] = &market{key: key, unspent: 1}
			markets = append(markets, byKey[key])
		}
		return byKey[key]
	}
	for key, k := range e.balance.keys {
		m := marketFor(key)
		m.own, m.demand, m.busy = k, k.demand, k.busy
	}
	for _, one := range e.peers.alive {
		if one.cutOff(now) {
			for _, s := range one.last.stakes {
				marketFor(s.key).add(s, one.last.base*scale, e.peers.speaking(one, now))
			}
		}
	}
	slices.SortFunc(markets, func(a, b *market) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), bytes.Compare(a.key[:], b.key[:]))
	})
	return markets
}
