package localbucket

import (
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/share"
	"github.com/weir/weir/localbucket/internal/view"
)

// A Bucket is one node's state for one rule and key. A node may have a million, so
// it is kept to 144 bytes. What only a busy or syncing key needs is in its activity.
type Bucket struct {
	key     string // first, for the index
	mu      sync.Mutex
	plan    *Plan  // of the last request
	touched micros // the instant to which the key is advanced

	approximate approximate // zero in the other modes

	prefix  atomic.Uint32 // a closure.Prefix; in the middle, for prefetch
	epoch   uint8         // of the Place that the key last followed
	flags   flags
	cadence cadence

	bounded *bounded // nil in approximate mode
	extra   *extra   // nil for most keys
	view    view.View

	activity atomic.Pointer[activity] // written under mu; last, for prefetch
}

// prefetch has the processor load the bucket's other two cache lines while it waits for the
// first, which has the key. The compiler keeps these loads because they are atomic.
func (b *Bucket) prefetch() {
	b.prefix.Load()
	b.activity.Load()
}

func (b *Bucket) idPrefix() closure.Prefix { return closure.Prefix(b.prefix.Load()) }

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

func (b *Bucket) withExtra() *extra {
	if b.extra == nil {
		b.extra = new(extra)
	}
	return b.extra
}

func (t *Turn) dropIdleExtra() {
	if e := t.b.extra; e != nil && e.share == nil && e.away == nil && !e.pressure.active(t.now) {
		t.b.extra = nil
	}
}

func (b *Bucket) share() *share.Share {
	if b.extra == nil {
		return nil
	}
	return b.extra.share
}

// knowsLedger reports whether the view rests on an answer under the key's present plan.
func (b *Bucket) knowsLedger() bool { return b.view.Revision != 0 && b.flags&unsure == 0 }

// newBucket returns a bucket with its own copy of the key, since the caller's may
// be a slice of a whole request. A key of usual length shares the bucket's
// allocation, so that comparing it brings the bucket into the cache as well.
func newBucket(key string) *Bucket {
	switch {
	case len(key) <= 16:
		return withText[[16]byte](key)
	case len(key) <= 32:
		return withText[[32]byte](key)
	case len(key) <= 48:
		return withText[[48]byte](key)
	default:
		return &Bucket{key: strings.Clone(key)}
	}
}

func withText[Text [16]byte | [32]byte | [48]byte](key string) *Bucket {
	both := new(struct {
		text Text
		Bucket
	})
	text := (*byte)(unsafe.Pointer(&both.text))
	copy(unsafe.Slice(text, len(both.text)), key)
	both.key = unsafe.String(text, len(key))
	return &both.Bucket
}
