package wire_test

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/internal/engine/wire"
	"github.com/weir/weir/policy"
)

const now = 1_800_000_000 * allocation.Second

// batch has a key of each kind of tier, and something in every part.
func batch() allocation.Batch {
	b := allocation.Batch{
		Node: 7, Seq: 9, Receipt: 9, Settled: 8, Now: now,
		Heartbeat: &allocation.Heartbeat{Using: 3, Address: "127.0.0.1:7946"},
		Slots:     []allocation.SlotReport{{Key: allocation.KeyID{1}, Limit: 8, Keep: 1, Need: 2, Demand: 3}},
		Journals: []allocation.JournalSync{{
			Journal: allocation.Journal{Name: "bans", Tag: allocation.ControlTag, Capacity: 10, Evict: true},
			Limit:   5, Writes: []allocation.Entry{{At: now, Until: now + allocation.Second, Body: "a ban"}},
		}},
	}
	tiers := []allocation.Tier{{Kind: allocation.FixedWindow, Count: 50, Capacity: 50, Period: allocation.ToMicros(policy.Month), Zone: time.UTC, StartsOn: 15}}
	for kind := allocation.TokenBucket; kind <= allocation.LeakyBucket; kind++ {
		tiers = append(tiers, allocation.Tier{Kind: kind, Count: 100, Capacity: 100, Period: allocation.Second})
	}
	for i, tier := range tiers {
		seen := allocation.State{Used: 4, At: now}
		if tier.Kind == allocation.SlidingLog {
			seen.Log = &allocation.Log{{At: now, Tokens: 4}}
		}
		b.Syncs = append(b.Syncs, allocation.Sync{
			Key: allocation.KeyID{byte(i)}, Tiers: []allocation.Tier{tier}, Moved: true, Seen: []allocation.State{seen},
			Asks: []allocation.Ask{{Cost: 2, Hold: true}}, Lease: allocation.LeaseRequest{Life: allocation.Second, Want: 5, Demand: 9},
			Report: 1, Count: 2, CountAt: now, Charges: []allocation.Charge{{Number: 1, Tier: tier.ID(), Tokens: 3, At: now}},
		})
	}
	return b
}

func messages() []wire.Message {
	b, sender := batch(), wire.Sender{Born: now, Age: allocation.Second, Holders: 3, HasRedis: true, Leaving: true}
	return []wire.Message{
		{Kind: wire.Hello, Sender: sender},
		{Kind: wire.Status, Sender: sender},
		{Kind: wire.Apply, ID: 1, Batch: batch()},
		{Kind: wire.Relay, ID: 2, Tag: 127, Batch: batch()},
		{Kind: wire.Bequeath, ID: 3, Batch: batch()},
		{Kind: wire.Answer, ID: 4, Reply: new(allocation.Ledger).Apply(&b, now)},
		{Kind: wire.Refusal, ID: 5},
		{Kind: wire.Notices, Notices: "\x00\xff"},
	}
}

func decode(data []byte) (*wire.Message, error) { return new(wire.Decoder).Decode(data) }

func TestEveryKindOfMessageComesBackAsItWent(t *testing.T) {
	for _, sent := range messages() {
		data := sent.Encode()
		got, err := decode(data)
		if err != nil {
			t.Fatalf("kind %d: %v", sent.Kind, err)
		}
		clear(data)                                                                                   // the message must not share it
		if got.Reply.Membership.Peers = sent.Reply.Membership.Peers; !reflect.DeepEqual(*got, sent) { // gossip knows the peers
			t.Errorf("got  %+v\nwant %+v", *got, sent)
		}
	}
}

func TestAMessageThatIsCutShortOrGoesOnIsRefused(t *testing.T) {
	for _, m := range messages() {
		data := m.Encode()
		for n := range data {
			if _, err := decode(data[:n]); err == nil {
				t.Fatalf("kind %d: %d bytes of %d were accepted", m.Kind, n, len(data))
			}
		}
		if _, err := decode(append(data, 0)); err == nil {
			t.Errorf("kind %d: a byte past the end was accepted", m.Kind)
		}
		data[0]++
		if _, err := decode(data); !errors.Is(err, wire.ErrOtherVersion) {
			t.Errorf("kind %d in the next version: %v", m.Kind, err)
		}
	}
}

func TestWhatNoNodeSendsIsRefused(t *testing.T) {
	sync := func(m *wire.Message) *allocation.Sync { return &m.Batch.Syncs[0] }
	for want, spoil := range map[string]func(*wire.Message){
		"it has 99 in place of":  func(m *wire.Message) { m.Kind = 99 },
		"it has 999 in place of": func(m *wire.Message) { m.Tag = 999 },
		"it has 0 in place of 1": func(m *wire.Message) { sync(m).Tiers[0].Period = 0 },
		"it has -1 in place of":  func(m *wire.Message) { sync(m).Asks[0].Cost = -1 },
		"in place of -":          func(m *wire.Message) { sync(m).Report = 1 << 62 },
		"in place of 0 to 64":    func(m *wire.Message) { m.Batch.Syncs = slices.Repeat(m.Batch.Syncs[:1], schedule.MaxBatch+1) },
		"has no tier":            func(m *wire.Message) { sync(m).Tiers = nil },
		"does not match":         func(m *wire.Message) { sync(m).Seen = make([]allocation.State, 2) },
		"not for a calendar":     func(m *wire.Message) { sync(m).Tiers[0].Period = allocation.Second },
		"unknown time zone":      func(m *wire.Message) { sync(m).Tiers[0].Zone = time.FixedZone("Atlantis", 0) },
		"has braces":             func(m *wire.Message) { m.Batch.Journals[0].Name = "{a}" },
		"bytes, want 1 to":       func(m *wire.Message) { m.Batch.Journals[0].Writes[0].Body = strings.Repeat("x", wire.MaxSize) },
	} {
		m := wire.Message{Kind: wire.Apply, Batch: batch()}
		spoil(&m)
		if _, err := decode(m.Encode()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAReplyOfAnotherShapeAnswersNothing(t *testing.T) {
	for name, spoil := range map[string]func(*allocation.Reply){
		"a result": func(r *allocation.Reply) { r.Results = r.Results[1:] },
		"a state":  func(r *allocation.Reply) { r.Results[0].States = nil },
		"an ask":   func(r *allocation.Reply) { r.Results[0].Granted = nil },
		"a grant":  func(r *allocation.Reply) { r.Grants = nil },
		"a page":   func(r *allocation.Reply) { r.Pages = nil },
	} {
		b := batch()
		reply := new(allocation.Ledger).Apply(&b, now)
		if !wire.Answers(&reply, &b) {
			t.Fatal("a ledger's own reply does not answer")
		}
		if spoil(&reply); wire.Answers(&reply, &b) {
			t.Errorf("a reply that lacks %s answers", name)
		}
	}
}

// FuzzDecode gives whatever decodes to a ledger that already has the seeds' keys. The ledger
// must survive it, and then still serve a good batch and hand its records over.
func FuzzDecode(f *testing.F) {
	for _, m := range messages() {
		f.Add(m.Encode())
	}
	for _, s := range batch().Syncs {
		f.Add((&wire.Message{Kind: wire.Apply, Batch: allocation.Batch{Node: 8, Seq: 1, Now: now, Syncs: []allocation.Sync{s}}}).Encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := decode(data)
		if err != nil {
			return
		}
		if again, err := decode(m.Encode()); err != nil || !bytes.Equal(again.Encode(), m.Encode()) {
			t.Fatalf("%+v does not come back as it went (error: %v)", m, err)
		}
		ledger, first, last := allocation.Ledger{MaxRecords: 8}, batch(), batch()
		last.Seq, last.Receipt = 10, 10
		for i, b := range []*allocation.Batch{&first, &m.Batch, &m.Batch, &last} {
			ledger.Apply(b, now+allocation.Micros(i*i)*300*allocation.Millisecond)
		}
		for _, key := range ledger.Keys() {
			ledger.Take(key, now+3*allocation.Second)
		}
	})
}
