package localbucket

import (
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/localbucket/internal/lump"
	"github.com/weir/weir/localbucket/internal/share"
	"github.com/weir/weir/localbucket/internal/view"
)

// A Bucket is one node's state for one rule and key. A node may have a million, so
// it is kept to 144 bytes. What only a busy or syncing key needs is in its activity.
type Bucket struct {
	key     string // first, for the index
	mu      sync.Mutex
	plan    *Plan  // of the last request
	touched micros // the instant to which the view and the allowance are advanced

	prefix closure.Prefix // set under an approximate plan
	phase  lump.Phase
	flags  flags
	streak uint8 // decisions in quick succession

	count     lump.Count
	share     *share.Share // nil unless the key has fallen back lately
	view      view.View
	allowance allowance.Allowance

	// Written under mu. It is read first and placed last, so that both ends of a cold
	// bucket are fetched from memory at once.
	activity atomic.Pointer[activity]
}

type flags uint8

const (
	evicted       flags = 1 << iota
	posted              // in the agenda's inbox
	underReview         // in the agenda's list of allowances to check
	paidBack            // nothing was owed at some moment since the last review
	replanned           // the view was carried over from another plan
	authoritative       // on a node without Redis, the view is the whole truth
	bursty              // the last overload was a short one
)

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
