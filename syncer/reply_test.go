package syncer

import (
	"errors"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weir/weir/allocation"
)

func decodeSample(payload []byte) (allocation.Reply, error) {
	b := asking(keyOf(1), keyOf(2))
	b.Syncs[1].Tiers[0].Kind = allocation.SlidingLog
	x := &exchange{batch: b, reply: emptyReply(b)}
	b.Heartbeat = new(allocation.Heartbeat)
	err := x.decode(new(wholeBatch(b)), string(payload))
	return x.reply, err
}

func sampleReply(t testing.TB) []byte {
	payload, err := msgpack.Marshal([]any{
		future, true,
		resultStale,
		resultLeased, 10, 2, true, 5, 1000, 6, false, future, 0, 0, 1, 0, future, 1, future, 1,
		3, 1 << 28, 1, "a:1",
	})
	check(t, err)
	return payload
}

func TestOnlyAWholeReplyDecodes(t *testing.T) {
	payload := sampleReply(t)
	reply, err := decodeSample(payload)
	if err != nil || !reply.Results[0].Stale || reply.Results[1].Escrow != 6 || reply.Membership.Peers[0] != "a:1" {
		t.Fatalf("got %s, %v", show(reply), err)
	}
	for n := range payload {
		if _, err := decodeSample(payload[:n]); !errors.Is(err, errBadReply) || Classify(err) != Unexpected {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
	}
	if _, err := decodeSample(append(payload, 0)); !errors.Is(err, errBadReply) {
		t.Errorf("an extra byte gave %v", err)
	}
}

func FuzzDecodeReply(f *testing.F) {
	sample := sampleReply(f)
	f.Add(sample)
	f.Add(append(sampleReply(f)[:len(sample)-4], 0xdb, 0x7f, 0xff, 0xff, 0xff)) // an address of 2 GiB
	f.Add([]byte{0xdd, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, payload []byte) {
		reply, err := decodeSample(payload)
		if err != nil && !errors.Is(err, errBadReply) && !errors.Is(err, errCalendar) {
			t.Fatalf("an error of no known kind: %v", err)
		}
		size := 0
		for _, peer := range reply.Membership.Peers {
			size = max(size, len(peer), len(reply.Membership.Peers))
		}
		if states := reply.Results[1].States; len(states) > 0 && states[0].Log != nil {
			size = max(size, len(*states[0].Log))
		}
		if size > len(payload) {
			t.Fatalf("%d bytes gave a value of length %d", len(payload), size)
		}
	})
}
