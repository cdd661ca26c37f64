package syncer

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// A request is one flat msgpack array, since each nested one costs Lua a table.
// A list is its length and then its elements.
//
//	request    now or 0, calendars from, calendars to, node, seq, receipt or 0, settled, the numbers of
//	           syncs, slot reports, journal syncs and meter keys, then the first three, [heartbeat]
//	sync       0, tier, report, list of asks              (one bucket, no hold, nothing else)
//	           the number of values in the tiers, negated if counted.lua may try it, the tiers,
//	           report, list of asks, count, count at, moved, reset, passive, look, meter, list of (at, period)
//	           of earlier resets, lease, list of charges, list of seen, [revision]
//	tier       id, count, capacity, carries, [list of calendar edges, for a fixed window]
//	ask        cost, negated for a hold
//	reset      false, or the period of the tiers to reset, or 0 for all
//	meter      false, or ID and name, key, rule, the places in KEYS of its index and its queue or 0, list of levels
//	lease      life, [spent, keep, pinned, want, demand, floor, unanswered, age, paced]
//	charge     number, tier, tokens, at, undo
//	seen       used, aux, at
//	slots      limit, keep, need, demand
//	journal    epoch, seq, the number of writes, limit or -1 for a stream, capacity, keep, evict, then the writes
//	write      id, at, until, body
//	heartbeat  using, address, leave
//
// The request's layout can change freely: the script is addressed by its digest.

// maxSyncs keeps a script call short, and within what Lua can pass to MGET.
const maxSyncs = 1000

var errBadBatch = errors.New("malformed batch")

// validate refuses what would make the script fail midway, or grant twice.
func validate(b *allocation.Batch) error {
	if len(b.Syncs) > maxSyncs {
		return fmt.Errorf("%w: %d syncs, of at most %d", errBadBatch, len(b.Syncs), maxSyncs)
	}
	var tagSeen [allocation.Tags]bool
	for i := range b.Syncs {
		s := &b.Syncs[i]
		if fault := faultOf(s); fault != "" {
			return fmt.Errorf("%w: sync %d has %s", errBadBatch, i, fault)
		}
		for j := 0; j < i && tagSeen[s.Key.Tag()]; j++ {
			if b.Syncs[j].Key == s.Key {
				return fmt.Errorf("%w: syncs %d and %d have the same key", errBadBatch, j, i)
			}
		}
		tagSeen[s.Key.Tag()] = true
	}
	return nil
}

func faultOf(s *allocation.Sync) string {
	badTier := func(t allocation.Tier) bool {
		return t.Kind < allocation.TokenBucket || t.Kind > allocation.LeakyBucket || t.Count < 1 || t.Capacity < 1 || t.Period < 1
	}
	switch {
	case len(s.Tiers) == 0 || len(s.Tiers) > policy.MaxTiers:
		return "no tiers, or too many"
	case slices.ContainsFunc(s.Tiers, badTier):
		return "an invalid tier"
	case len(s.Seen) > len(s.Tiers):
		return "more views than tiers"
	case slices.ContainsFunc(s.Asks, func(a allocation.Ask) bool { return a.Cost < 0 }):
		return "a negative cost"
	}
	return ""
}

// A writer builds a flat array. Its encoder writes to memory and cannot fail.
type writer struct {
	buffer  bytes.Buffer
	encoder *msgpack.Encoder
	length  int
}

func put[T ~int | ~int64](w *writer, values ...T) {
	for _, v := range values {
		_ = w.encoder.EncodeInt(int64(v))
	}
	w.length += len(values)
}

func (w *writer) flag(v bool) {
	_ = w.encoder.EncodeBool(v)
	w.length++
}

func (w *writer) text(v string) {
	_ = w.encoder.EncodeString(v)
	w.length++
}

// array returns the finished array.
func (w *writer) array() []byte {
	const longestHeader = 5
	array := bytes.NewBuffer(make([]byte, 0, longestHeader+w.buffer.Len()))
	w.encoder.Reset(array)
	_ = w.encoder.EncodeArrayLen(w.length)
	return append(array.Bytes(), w.buffer.Bytes()...)
}

func (x *exchange) encode(c *call) []byte {
	const usualHeader, usualSync = 64, 24
	w := &writer{encoder: msgpack.GetEncoder()}
	defer msgpack.PutEncoder(w.encoder)
	w.buffer.Grow(usualHeader + usualSync*len(c.parts))
	w.encoder.Reset(&w.buffer)

	from, to := x.calendarSpan(c)
	put(w, x.fakeNow, from, to)
	put(w, int64(x.batch.Node), x.batch.Seq, c.receipt(x.batch), x.batch.Settled)
	put(w, c.count(syncPart), c.count(slotPart), c.count(journalPart), len(c.meters.names))
	for i := range c.indexes(syncPart) {
		x.encodeSync(w, c, &x.batch.Syncs[i])
	}
	for i := range c.indexes(slotPart) {
		r := &x.batch.Slots[i]
		put(w, r.Limit, r.Keep, r.Need, r.Demand)
	}
	for i := range c.indexes(journalPart) {
		encodeJournal(w, &x.batch.Journals[i])
	}
	if h := x.batch.Heartbeat; c.count(heartbeatPart) > 0 {
		put(w, h.Using)
		w.text(h.Address)
		w.flag(h.Leave)
	}
	return w.array()
}

func encodeJournal(w *writer, j *allocation.JournalSync) {
	put(w, j.After.Epoch, j.After.Seq)
	limit := j.Limit
	if j.Stream {
		limit = -1
	}
	put(w, len(j.Writes), limit, j.Capacity)
	put(w, j.Keep)
	w.flag(j.Evict)
	for _, e := range j.Writes {
		w.text(string(e.ID[:]))
		put(w, e.At, e.Until)
		w.text(e.Body)
	}
}

func isPlain(s *allocation.Sync) bool {
	return len(s.Tiers) == 1 && s.Tiers[0].IsBucket() && s.Meter == nil && s.Count == 0 && (s.Report == 0 || !s.Tiers[0].IsQuota()) &&
		s.Report >= 0 && !s.Reset && !s.Passive && !s.Look && s.Lease.Life == 0 && len(s.Charges)+len(s.Seen)+len(s.Resets) == 0 &&
		!slices.ContainsFunc(s.Asks, func(a allocation.Ask) bool { return a.Hold })
}

// isCounted reports whether lua/counted.lua may try a sync.
func isCounted(s *allocation.Sync) bool {
	calendars := 0
	for i := range s.Tiers {
		if t := &s.Tiers[i]; followsCalendar(t) {
			calendars++
		} else if !t.IsBucket() || t.IsQuota() {
			return false
		}
	}
	return calendars == 1 && s.Meter != nil && s.Count > 0 && s.Report >= 0 && len(s.Seen) == len(s.Tiers) &&
		!s.Reset && !s.Passive && !s.Look && !s.Moved && s.Lease.Life == 0 && len(s.Asks)+len(s.Charges)+len(s.Resets) == 0
}

// tierFields returns how many values encodeTier writes for some tiers.
func tierFields(tiers []allocation.Tier) (n int) {
	for i := range tiers {
		if n += 4; followsCalendar(&tiers[i]) {
			n += 1 + len(calendar{}.edges)
		} else if tiers[i].Kind == allocation.FixedWindow {
			n++
		}
	}
	return n
}

func (x *exchange) encodeSync(w *writer, c *call, s *allocation.Sync) {
	plain := isPlain(s)
	switch {
	case plain:
		put(w, 0)
	case isCounted(s):
		put(w, -tierFields(s.Tiers))
	default:
		put(w, tierFields(s.Tiers))
	}
	for i := range s.Tiers {
		x.encodeTier(w, &s.Tiers[i])
	}
	put(w, s.Report)
	put(w, len(s.Asks))
	for _, ask := range s.Asks {
		if ask.Hold {
			ask.Cost = -ask.Cost
		}
		put(w, ask.Cost)
	}
	if !plain {
		x.encodeReport(w, c, s)
	}
}

func (x *exchange) encodeTier(w *writer, t *allocation.Tier) {
	put(w, t.ID())
	put(w, t.Count, t.Capacity)
	w.flag(t.Carries)
	switch {
	case followsCalendar(t):
		edges := x.calendars.edges(t)
		put(w, len(edges))
		put(w, edges[:]...)
	case t.Kind == allocation.FixedWindow:
		put(w, 0)
	}
}

func (x *exchange) encodeMeter(w *writer, c *call, s *allocation.Sync) {
	m := s.Meter
	if m == nil {
		w.flag(false)
		return
	}
	w.text(string(m.ID[:]) + m.Name)
	w.text(string(s.Key[:]))
	w.text(m.Rule)
	put(w, c.meters.place(x.names.index(s.Key.Tag(), m.Rule)), c.meters.place(x.names.queue(s.Key.Tag())), len(m.Levels))
	put(w, m.Levels...)
}

func (x *exchange) encodeReport(w *writer, c *call, s *allocation.Sync) {
	put(w, int64(s.Count), int64(s.CountAt))
	w.flag(s.Moved)
	if s.Reset {
		put(w, s.ResetPeriod)
	} else {
		w.flag(false)
	}
	w.flag(s.Passive)
	w.flag(s.Look)
	x.encodeMeter(w, c, s)
	put(w, len(s.Resets))
	for _, r := range s.Resets {
		put(w, r.At, r.Period)
	}
	put(w, s.Lease.Life)
	if l := &s.Lease; l.Life > 0 {
		put(w, l.Spent, l.Keep, l.Pinned, l.Want, l.Demand, l.Floor, l.Unanswered)
		put(w, l.Age)
		w.flag(l.Paced)
	}
	put(w, len(s.Charges))
	for _, c := range s.Charges {
		put(w, c.Number, int64(c.Tier), int64(c.Tokens), int64(c.At))
		w.flag(c.Undo)
	}
	put(w, len(s.Seen))
	for _, seen := range s.Seen {
		put(w, int64(seen.Used), seen.Aux, int64(seen.At))
	}
	if len(s.Seen) > 0 {
		put(w, s.Revision)
	}
}
