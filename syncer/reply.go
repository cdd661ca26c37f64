package syncer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weir/weir/allocation"
)

// A reply is one flat msgpack array, like a request.
//
//	reply       now, false                               (now is outside the calendars)
//	            now, true, each result, grant and page, [membership]
//	result      stale
//	            decided or leased, spare, others, granted for each ask, [lease],
//	            revision, lowered, repaired, a state for each tier
//	lease       tokens, life, escrow, paced
//	state       used, aux, at, [list of (at, tokens), for a sliding log]
//	grant       allowed, others, leased, scarce
//	page        false                                    (the reader is up to date)
//	            true, epoch, head, refused, list of members
//	            true, epoch, head, unread bytes, list of chunks, tail  (of a stream)
//	membership  nodes, parts, list of addresses
const (
	resultStale = iota
	resultDecided
	resultLeased
)

var (
	errBadReply = errors.New("malformed reply from the script")
	errCalendar = errors.New("the server's clock is outside the calendar windows that it was sent")
)

// A reader takes values from a flat array. It keeps its first error, and trusts
// no declared length beyond the bytes that are left.
type reader struct {
	source  strings.Reader
	decoder *msgpack.Decoder
	left    int // values
	err     error
}

func get[T ~int | ~int64](r *reader) T {
	v, err := r.decoder.DecodeInt64()
	r.took(err)
	return T(v)
}

func (r *reader) flag() bool {
	v, err := r.decoder.DecodeBool()
	r.took(err)
	return v
}

func (r *reader) text() string {
	n, err := r.decoder.DecodeBytesLen()
	r.took(err)
	text := make([]byte, r.bounded(n))
	r.fail(r.decoder.ReadFull(text))
	return string(text)
}

func (r *reader) length() int { return r.bounded(get[int](r)) }

func (r *reader) bounded(n int) int {
	if n < 0 || n > r.source.Len() {
		r.fail(fmt.Errorf("a length of %d with %d bytes left", n, r.source.Len()))
	}
	if r.err != nil {
		return 0
	}
	return n
}

func (r *reader) took(err error) {
	r.left--
	r.fail(err)
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// decode fills in a call's part of the reply.
func (x *exchange) decode(c *call, payload string) error {
	r := &reader{decoder: msgpack.GetDecoder()}
	defer msgpack.PutDecoder(r.decoder)
	r.source.Reset(payload)
	r.decoder.Reset(&r.source)
	r.left, r.err = r.decoder.DecodeArrayLen()

	now, ran := get[allocation.Micros](r), r.flag()
	for i := 0; ran && i < len(c.parts); i++ {
		x.decodePart(r, c.parts[i], now)
	}
	switch {
	case r.err != nil:
		return fmt.Errorf("%w: %s", errBadReply, r.err.Error()) // its EOF is not the network's
	case r.left != 0 || r.source.Len() != 0 || now <= 0 || now >= 1<<53:
		return fmt.Errorf("%w: wrong length or time", errBadReply)
	}
	if x.reply.Now = now; !ran {
		return errCalendar
	}
	return nil
}

func (x *exchange) decodePart(r *reader, p part, now allocation.Micros) {
	switch i := p.index; p.kind {
	case syncPart:
		x.reply.Results[i].Now = now
		decodeResult(r, &x.batch.Syncs[i], &x.reply.Results[i])
	case slotPart:
		x.reply.Grants[i] = allocation.SlotGrant{Allowed: get[int64](r), Others: get[int64](r), Leased: r.flag(), Scarce: r.flag()}
	case journalPart:
		x.reply.Pages[i] = decodePage(r, &x.batch.Journals[i], now)
	case heartbeatPart:
		x.reply.Membership = decodeMembership(r)
	}
}

// decodePage skips a member that Weir cannot have written.
func decodePage(r *reader, s *allocation.JournalSync, now allocation.Micros) allocation.Page {
	const seqAt, idAt, atAt, untilAt, bodyAt = 1, 9, 25, 33, 41
	if changed := r.flag(); !changed {
		return allocation.Page{Next: s.After}
	}
	page := allocation.Page{Next: allocation.Cursor{Epoch: get[allocation.Micros](r), Seq: get[allocation.Micros](r)}}
	if s.Stream {
		if body := decodeStream(r); body != "" {
			page.Entries = []allocation.Entry{{At: now, Body: body}}
		}
		return page
	}
	page.Refused = get[int](r)
	members := r.length()
	page.More = members > 0 && members == s.Limit
	for range members {
		m := r.text()
		if len(m) < bodyAt {
			continue
		}
		field := func(at int) allocation.Micros {
			return allocation.Micros(binary.BigEndian.Uint64([]byte(m[at : at+8])))
		}
		page.Entries = append(page.Entries, allocation.Entry{
			ID: allocation.EntryID([]byte(m[idAt:atAt])), At: field(atAt), Until: field(untilAt), Body: m[bodyAt:],
		})
		if page.More {
			page.Next.Seq = field(seqAt)
		}
	}
	return page
}

// decodeStream returns the unread bytes, which are the last of the chunks and the tail without their headers.
func decodeStream(r *reader) string {
	const chunkHeader, tailHeader = 8, 16
	var joined strings.Builder
	add := func(text string, header int) { joined.WriteString(text[min(header, len(text)):]) }
	unread := max(get[int](r), 0)
	for range r.length() {
		add(r.text(), chunkHeader)
	}
	add(r.text(), tailHeader)
	return joined.String()[max(joined.Len()-unread, 0):]
}

// decodeResult expects the result's States and Granted to have their lengths.
func decodeResult(r *reader, s *allocation.Sync, result *allocation.Result) {
	form := get[int](r)
	if form == resultStale {
		result.Stale, result.States, result.Granted = true, nil, nil
		return
	}
	if form != resultDecided && form != resultLeased {
		r.fail(fmt.Errorf("a result of form %d", form))
	}
	result.Spare, result.Others = get[allocation.Tokens](r), get[allocation.Tokens](r)
	for i := range result.Granted {
		result.Granted[i] = r.flag()
	}
	if form == resultLeased {
		result.Lease, result.Life = get[allocation.Tokens](r), get[allocation.Micros](r)
		result.Escrow, result.Paced = get[allocation.Tokens](r), r.flag()
	}
	result.Revision, result.Lowered, result.Repaired = get[allocation.Micros](r), get[allocation.Micros](r), get[allocation.Micros](r)
	for i := range result.States {
		state := &result.States[i]
		state.Used, state.Aux, state.At = get[allocation.Tokens](r), get[int64](r), get[allocation.Micros](r)
		if s.Tiers[i].Kind == allocation.SlidingLog {
			state.Log = decodeLog(r)
		}
	}
}

func decodeLog(r *reader) *allocation.Log {
	n := r.length()
	if n == 0 {
		return nil
	}
	log := make(allocation.Log, n)
	for i := range log {
		log[i] = allocation.LogEntry{At: get[allocation.Micros](r), Tokens: get[allocation.Tokens](r)}
	}
	return &log
}

func decodeMembership(r *reader) allocation.Membership {
	m := allocation.Membership{Nodes: get[int](r), Parts: get[allocation.Parts](r)}
	for range r.length() {
		m.Peers = append(m.Peers, r.text())
	}
	return m
}

// emptyReply makes room for the results of a batch.
func emptyReply(b *allocation.Batch) allocation.Reply {
	tiers, asks := 0, 0
	for i := range b.Syncs {
		tiers, asks = tiers+len(b.Syncs[i].Tiers), asks+len(b.Syncs[i].Asks)
	}
	results := make([]allocation.Result, len(b.Syncs))
	states, granted := make([]allocation.State, tiers), make([]bool, asks)
	for i := range results {
		tiers, asks = len(b.Syncs[i].Tiers), len(b.Syncs[i].Asks)
		results[i].States, states = states[:tiers:tiers], states[tiers:]
		results[i].Granted, granted = granted[:asks:asks], granted[asks:]
	}
	return allocation.Reply{Results: results, Grants: make([]allocation.SlotGrant, len(b.Slots)), Pages: make([]allocation.Page, len(b.Journals))}
}
