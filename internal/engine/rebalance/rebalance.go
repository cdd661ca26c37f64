// Package rebalance divides limits among the nodes that have lost Redis. It counts
// the fleet, and moves the shares of busy keys to the nodes with the traffic.
//
// There is no leader and no agreement. Each node lowers its own share at once, and
// raises it only into what its peers have announced free, so lost messages leave quota
// unused rather than used twice.
package rebalance

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

type (
	micros   = allocation.Micros
	tokens   = allocation.Tokens
	fraction = allocation.Fraction
)

// TickEvery is how often a node without Redis announces its shares.
const TickEvery = 200 * allocation.Millisecond

const (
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
	// headroom is how much more a guaranteed request on a shared limit counts than a borrowed
	// one. Borrowers take all that is left, so without it a share would fit the guaranteed
	// requests only on average, and deny some whenever chance brought more.
	headroom = 0.1
)

// A Rebalancer is one node's part in that. It is not safe for concurrent use.
type Rebalancer struct {
	peers     peers
	unspent   func(*localbucket.Bucket, allocation.Micros) allocation.Fraction
	keys      map[allocation.KeyID]*tracked
	stalled   map[allocation.KeyID]*localbucket.Bucket // every key with requests here
	seq       uint64
	last      micros
	next      micros
	farewells int
}

// New returns a rebalancer for a fleet of an expected size. unspent tells how much of
// its share of a key's windows the node has left.
func New(nodes int, unspent func(*localbucket.Bucket, allocation.Micros) allocation.Fraction) *Rebalancer {
	r := &Rebalancer{peers: peers{lapsesAt: allocation.Never}, unspent: unspent}
	r.peers.believe(nodes)
	return r
}

// tracked is one key that is busy here or on a peer.
type tracked struct {
	stake
	gauge     gauge
	usualCost tokens
	offered   float64 // tokens since the last tick
	sawBusy   bool    // likewise
	busyUntil micros
	staked    bool // announced; if not, the node holds its even share
}

// Observe takes in what a key was offered without Redis.
func (r *Rebalancer) Observe(key allocation.KeyID, bucket *localbucket.Bucket, load localbucket.Load) {
	if r.stalled == nil {
		r.stalled = make(map[allocation.KeyID]*localbucket.Bucket)
	}
	if len(r.stalled) < maxStalled || r.stalled[key] != nil {
		r.stalled[key] = bucket
	}
	k := r.keys[key]
	if k == nil {
		if !load.Busy || len(r.keys) >= maxCandidates {
			return
		}
		k = r.track(key)
	}
	k.offered += float64(load.Offered) + headroom*float64(load.Guaranteed)
	k.usualCost, k.sawBusy = load.UsualCost, k.sawBusy || load.Busy
}

func (r *Rebalancer) track(key allocation.KeyID) *tracked {
	if r.keys == nil {
		r.keys = make(map[allocation.KeyID]*tracked)
	}
	r.keys[key] = &tracked{stake: stake{key: key}}
	return r.keys[key]
}

// A Tick is the node's shares from now on, and what to tell its peers.
type Tick struct {
	Even
	Shares       map[allocation.KeyID]localbucket.Share
	Announcement []byte
	Peers        []string
}

// Tick returns a tick if one is due, and when the next is.
func (r *Rebalancer) Tick(cutOff bool, now allocation.Micros) (_ *Tick, next allocation.Micros) {
	if !cutOff && r.farewells == 0 {
		r.keys, r.stalled = nil, nil
		return nil, allocation.Never
	}
	if now < r.next {
		return nil, r.next
	}
	r.seq++
	tick, news := &Tick{Even: r.Even(now)}, announcement{seq: r.seq}
	if cutOff {
		r.measure(now)
		firstTick := r.farewells < farewells
		news.base, r.farewells = 1/fraction(tick.Nodes), farewells
		news.stakes, tick.Shares = r.divide(tick.Even, firstTick, now)
	} else {
		r.keys = nil
		r.farewells--
	}
	tick.Announcement, tick.Peers = news.encode(), r.peers.audience()
	r.last, r.next = now, now+TickEvery
	return tick, r.next
}

// measure updates this node's own stake in each key.
func (r *Rebalancer) measure(now micros) {
	seconds := float64(min(max(now-r.last, TickEvery), 5*TickEvery)) / float64(allocation.Second)
	for _, k := range r.keys {
		k.demand = k.gauge.add(k.offered/seconds, float64(k.usualCost))
		if k.sawBusy {
			k.busyUntil = now + busyFor
		}
		k.offered, k.sawBusy, k.busy = 0, false, now < k.busyUntil
	}
}

// divide sets the node's share of each key that it has a stake in.
func (r *Rebalancer) divide(even Even, firstTick bool, now micros) ([]stake, map[allocation.KeyID]localbucket.Share) {
	splits := r.splits(even.scale, now)
	room := maxStakes
	for _, sp := range splits {
		if sp.own != nil && sp.own.staked {
			room--
		}
	}
	var stakes []stake
	shares := make(map[allocation.KeyID]localbucket.Share)
	for rank, sp := range splits {
		wanted := sp.busy && rank < maxBalanced
		if wanted && room > 0 && (sp.own == nil || !sp.own.staked) {
			if sp.own == nil {
				sp.own = r.track(sp.key)
			}
			sp.own.staked, sp.own.share, room = true, even.Share, room-1
		}
		if sp.own == nil {
			continue
		}
		// A node that has counted no request may just not have had the time.
		if sp.own.staked && (sp.own.demand > 0 || (!firstTick && sp.own.gauge.age > 0)) {
			sp.own.share = sp.nextShare(even.Share, wanted)
		}
		if !wanted && (!sp.own.staked || sp.own.share >= 0.99*even.Share) {
			if sp.own.staked = false; !sp.own.busy {
				delete(r.keys, sp.key)
			}
		}
		if sp.own.staked {
			sp.own.unspent = r.unspentOf(sp.key, now)
			stakes, shares[sp.key] = append(stakes, sp.own.stake), localbucket.Share{Fraction: sp.own.share, Unspent: sp.unspent}
		}
	}
	return stakes, shares
}

// unspentOf returns how much of its share of a key's windows the node has left,
// or zero if it cannot tell.
func (r *Rebalancer) unspentOf(key allocation.KeyID, now micros) fraction {
	switch bucket := r.stalled[key]; {
	case bucket != nil:
		return r.unspent(bucket, now)
	case len(r.stalled) < maxStalled:
		return 1
	default:
		return 0
	}
}

// splits gathers what is known of each key, busiest first.
func (r *Rebalancer) splits(scale fraction, now micros) []*split {
	byKey := make(map[allocation.KeyID]*split)
	var splits []*split
	splitFor := func(key allocation.KeyID) *split {
		if byKey[key] == nil {
			byKey[key] = &split{key: key, unspent: 1}
			splits = append(splits, byKey[key])
		}
		return byKey[key]
	}
	for key, k := range r.keys {
		sp := splitFor(key)
		sp.own, sp.demand, sp.busy = k, k.demand, k.busy
	}
	for _, one := range r.peers.alive {
		if one.cutOff(now) {
			for _, s := range one.last.stakes {
				splitFor(s.key).add(s, one.last.base*scale, r.peers.speaking(one, now))
			}
		}
	}
	slices.SortFunc(splits, func(a, b *split) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), bytes.Compare(a.key[:], b.key[:]))
	})
	return splits
}
