package closure

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/weir/weir/allocation"
)

// A message is a byte for its kind and then, for kind 1, notices. Each is, big-endian:
//
//	key (16 bytes), plan (4), tier (1), reset (1), at (8), until (8)
//
// Kind 2 is one reset: key (16), at (8), period (8), until (8). In both, until is on the
// fleet's clock, which is that of the ledger with the overrides.
const (
	kindNotices   = 1
	kindReset     = 2
	resetSize     = 40
	noticeSize    = 38
	maxPerMessage = 256
	// StreamSize is how many bytes of the latest notices a stream has.
	StreamSize = 2048 * noticeSize
	// maxInstant keeps sums of instants from overflowing.
	maxInstant = 1 << 60
)

// Unsent reports whether any notice has been published since the last call of Messages.
func (s *Set) Unsent() bool { return len(s.outbox)+len(s.streamed)+len(s.kept)+len(s.resets) > 0 }

// Resets returns the resets that were published since the last call, as entries for a
// journal. The body of each is a message. clock is the fleet's clock less the node's.
func (s *Set) Resets(clock micros) (entries []allocation.Entry) {
	for _, r := range s.resets {
		message := append([]byte{kindReset}, r.Key[:]...)
		for _, field := range []micros{r.At, r.Period, r.Until + clock} {
			message = binary.BigEndian.AppendUint64(message, uint64(field))
		}
		id := allocation.EntryID(r.Key) // which keeps the key's tag
		binary.BigEndian.PutUint64(id[8:], uint64(r.Period))
		entries = append(entries, allocation.Entry{ID: id, At: r.At, Until: r.Until + clock, Body: string(message)})
	}
	s.resets = nil
	return entries
}

// Kept is Resets for the notices that the ledger is to keep. Each replaces the key's last.
func (s *Set) Kept(clock micros) (entries []allocation.Entry) {
	for _, n := range s.kept {
		// A notice that opens a key must stay until every running node has read it.
		until := max(n.Until+clock, n.At+Lasting)
		entries = append(entries, allocation.Entry{ID: allocation.EntryID(n.Key), At: n.At, Until: until, Body: string(n.appendTo([]byte{kindNotices}, clock))})
	}
	s.kept = nil
	return entries
}

// Streamed is Resets for the notices that go in a stream, each under its key.
func (s *Set) Streamed(clock micros) (entries []allocation.Entry) {
	for _, n := range s.streamed {
		entries = append(entries, allocation.Entry{ID: allocation.EntryID(n.Key), Until: n.Until + clock, Body: string(n.appendTo(nil, clock))})
	}
	s.streamed = s.streamed[:0]
	return entries
}

// Messages returns the notices that cannot wait, and the number of all that were
// published since the last call. clock is the fleet's clock less the node's.
func (s *Set) Messages(clock micros) (messages [][]byte, notices int) {
	for some := range slices.Chunk(s.outbox, maxPerMessage) {
		message := append(make([]byte, 0, 1+noticeSize*len(some)), kindNotices)
		for i := range some {
			message = some[i].appendTo(message, clock)
		}
		messages = append(messages, message)
	}
	notices, s.published, s.outbox = s.published, 0, nil
	return messages, notices
}

func (n *Notice) appendTo(out []byte, clock micros) []byte {
	var reset byte
	if n.Reset {
		reset = 1
	}
	out = append(binary.BigEndian.AppendUint32(append(out, n.Key[:]...), n.Plan), n.Tier, reset)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, uint64(n.At)), uint64(n.Until+clock))
}

// Receive takes in a message, and returns how many notices it had. It ignores kinds
// that it does not know, which later releases may send.
func (s *Set) Receive(message []byte, clock, now micros) (notices int, err error) {
	if len(message) == 1+resetSize && message[0] == kindReset {
		in := message[1:]
		s.hearReset(Reset{allocation.Reset{At: readInstant(in[16:]), Period: readInstant(in[24:])}, allocation.KeyID(in), readInstant(in[32:]) - clock})
		return 0, nil
	}
	if len(message) == 0 || message[0] != kindNotices {
		return 0, nil
	}
	return s.hearAll(message[1:], 0, clock, now)
}

// ReceiveStream is Receive for what a stream had. It skips old notices, which a new node finds
// there: a reset may have ended them, and the journal has those that still hold.
func (s *Set) ReceiveStream(joined []byte, clock, now micros) (notices int, err error) {
	return s.hearAll(joined, now+clock-Lasting, clock, now)
}

// hearAll takes in the notices that are from an instant of the fleet's clock on.
func (s *Set) hearAll(joined []byte, from, clock, now micros) (notices int, err error) {
	if len(joined)%noticeSize != 0 {
		return 0, fmt.Errorf("%d bytes, which is no whole number of notices", len(joined))
	}
	for in := range slices.Chunk(joined, noticeSize) {
		n := Notice{
			Key: allocation.KeyID(in), Plan: binary.BigEndian.Uint32(in[16:]), Tier: in[20], Reset: in[21] != 0,
			At: readInstant(in[22:]), Until: readInstant(in[30:]) - clock,
		}
		if n.At >= from {
			s.hear(n, now)
			notices++
		}
	}
	return notices, nil
}

func readInstant(in []byte) micros { return micros(min(binary.BigEndian.Uint64(in), maxInstant)) }
