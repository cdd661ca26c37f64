package localbucket

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/keytable"
	"github.com/weir/weir/localbucket/internal/share"
	"github.com/weir/weir/localbucket/internal/view"
)

// A Bucket is one node's state for one rule and key. A node may have a million, so it is kept
// to 96 bytes: all that a quiet key needs under one token bucket in approximate mode.
type Bucket struct {
	key     keytable.Key // first, for the index
	epoch   uint8        // of the Place that the key last followed
	flags   flags
	cadence cadence
	prefix  closure.Prefix

	mu          sync.Mutex
	plan        *Plan                    // of the last request
	approximate approximate              // zero in the other modes
	activity    atomic.Pointer[activity] // nil while the key is quiet
	view        view.View
	annex       atomic.Pointer[annex] // nil for such a key
}

// An annex is what other keys need besides.
type annex struct {
	quota   tokens   // in approximate mode: spent, and not yet reported
	bounded *bounded // nil in approximate mode
	extra   *extra   // nil for most keys
}

// newBucket returns a bucket with its own copy of the key, since the caller's may be a slice of a
// whole request. What its plan needs shares its allocation, and so is seldom another cache miss.
func newBucket(key string, p *Plan, clock micros) (b *Bucket) {
	type boundedAndState struct {
		bounded bounded
		states  [1]allocation.State
	}
	var room []allocation.State
	switch outside := view.Outside(p.tiers) > 0; {
	case !p.estimates() && outside:
		all := newAnnexed[boundedAndState](key)
		b, all.own.bounded, room = &all.Bucket, &all.tail.bounded, all.tail.states[:]
	case !p.estimates():
		all := newAnnexed[bounded](key)
		b, all.own.bounded = &all.Bucket, &all.tail
	case outside || p.counts:
		all := newAnnexed[[1]allocation.State](key)
		b, room = &all.Bucket, all.tail[:]
	default:
		b = keytable.NewEntry[Bucket](key)
	}
	b.plan, b.view, b.cadence = p, view.New(p.tiers, 0, clock, room), unheard
	b.prefix = closure.PrefixOf(allocation.NewKeyID(p.space.name, key))
	return b
}

// annexed is a bucket, its annex, and what either points to.
type annexed[Tail any] struct {
	Bucket
	own  annex
	tail Tail
}

func newAnnexed[Tail any](key string) *annexed[Tail] {
	all := keytable.NewEntry[annexed[Tail]](key)
	all.annex.Store(&all.own)
	return all
}

// prefetch has the processor load the bucket's other cache lines while it waits for the first,
// which has the key. The compiler keeps these loads because they are atomic. The two fields are
// written under the lock.
func (b *Bucket) prefetch() {
	b.activity.Load()
	b.annex.Load()
}

func (b *Bucket) withAnnex() *annex {
	if b.annex.Load() == nil {
		b.annex.Store(new(annex))
	}
	return b.annex.Load()
}

// bounded is for a key in that mode, or alone.
func (b *Bucket) bounded() *bounded { return b.annex.Load().bounded }

// quota returns what an approximate key has spent of its quotas, and not yet reported.
func (b *Bucket) quota() tokens {
	if a := b.annex.Load(); a != nil {
		return a.quota
	}
	return 0
}

// takeQuota returns the same, and starts the count afresh.
func (b *Bucket) takeQuota() (spent tokens) {
	if a := b.annex.Load(); a != nil {
		spent, a.quota = a.quota, 0
	}
	return spent
}

type flags uint8

const (
	evicted     flags = 1 << iota
	posted            // in the agenda's inbox
	underReview       // in the agenda's list of keys that owe the ledger
	unsure            // the view is from another plan, or has spending that may not have arrived
	moved             // the view is from another ledger
	behind            // a request has found the view of a quota old
)

// extra is what only a key needs that is at its limit, or in an outage.
type extra struct {
	pressure pressure
	share    *share.Share // nil unless the key has fallen back lately
	away     *away        // nil unless a peer stands in for Redis
}

func (b *Bucket) extra() *extra {
	if a := b.annex.Load(); a != nil {
		return a.extra
	}
	return nil
}

func (b *Bucket) withExtra() *extra {
	a := b.withAnnex()
	if a.extra == nil {
		a.extra = new(extra)
	}
	return a.extra
}

// dropIdleExtra also drops an annex that was only there for it.
func (t *Turn) dropIdleExtra() {
	b := t.b
	if e := b.extra(); e == nil || e.share != nil || e.away != nil || e.pressure.active(t.now) {
		return
	}
	if b.annex.Load().extra = nil; !b.plan.needsAnnex() && view.Outside(b.plan.tiers) == 0 {
		b.annex.Store(nil)
	}
}

func (b *Bucket) share() *share.Share {
	if e := b.extra(); e != nil {
		return e.share
	}
	return nil
}

// knowsLedger reports whether the view rests on an answer under the key's present plan.
func (b *Bucket) knowsLedger() bool { return b.view.Revision != 0 && b.flags&unsure == 0 }
