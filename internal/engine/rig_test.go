package engine

import (
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

const epoch = 1_800_000_000 * allocation.Second

// A rig is one engine and a ledger that answers at once, unless the test holds
// a batch back. Whole fleets are tested in package sim.
type rig struct {
	*Engine
	*Driver
	t       *testing.T
	limiter *Limiter
	ledger  allocation.Ledger
	now     micros
	next    micros
	woken   bool

	silent func(*Batch) bool // nil for none
	held   []*Batch
	sent   []*Batch
}

func newRig(t *testing.T, fields string, config Config) *rig {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{name: r, " + fields + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t}
	config.Policy, config.Node, config.Clock, config.Wake = p, 1, epoch, func() { r.woken = true }
	if r.Engine, r.Driver, err = New(config); err != nil {
		t.Fatal(err)
	}
	r.limiter = r.Limiter("r")
	r.settle()
	return r
}

// settle steps until nothing is left to do at this instant.
func (r *rig) settle() {
	for r.woken = true; r.woken; {
		r.woken = false
		for len(r.held) > 0 && r.held[0].Deadline <= r.now {
			r.Fail(r.held[0], r.now)
			r.held = r.held[1:]
		}
		work := r.Step(r.now)
		r.next, r.sent = work.Next, append(r.sent, work.Batches...)
		for _, b := range work.Batches {
			if r.silent != nil && r.silent(b) {
				r.held = append(r.held, b)
			} else {
				r.answer(b)
			}
		}
	}
}

func (r *rig) answer(b *Batch) {
	reply := r.ledger.Apply(&b.Batch, epoch+r.now)
	r.Complete(b, &reply, r.now)
	r.woken = true
}

func (r *rig) sleep(span micros) {
	for end := r.now + span; r.now < end; r.settle() {
		next := min(end, r.next)
		if len(r.held) > 0 {
			next = min(next, r.held[0].Deadline)
		}
		r.now = max(next, r.now+1)
	}
}

func (r *rig) request(key string, cost tokens) *Request {
	return &Request{Checks: []Check{{Limiter: r.limiter, Key: key, Cost: cost}}, Wake: func() {}}
}

// allow decides a request, however long that takes.
func (r *rig) allow(key string) (out Result) {
	if r.limiter.Try(key, 1, r.now, &out) {
		r.settle()
		return out
	}
	request := r.request(key, 1)
	for first := true; !r.Advance(request, r.now); first = false {
		if r.settle(); !first {
			r.sleep(request.Deadline - r.now)
		}
	}
	r.settle()
	return request.Checks[0].Result
}

func (r *rig) admitted(key string, requests int) (n int) {
	for range requests {
		if r.allow(key).Verdict.Allows() {
			n++
		}
	}
	return n
}

// syncs returns the key operations sent since the last call.
func (r *rig) syncs() (n int) {
	for _, b := range r.sent {
		n += len(b.Syncs)
	}
	r.sent = nil
	return n
}

func everything(*Batch) bool { return true }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
