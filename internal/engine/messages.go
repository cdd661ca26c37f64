package engine

import (
	"errors"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/wire"
)

// maxRelayed bounds the batches of other nodes that are on their way to Redis.
const maxRelayed = 256

// A Message is for one peer's Receive. It may be lost, late or repeated.
type Message struct {
	Peer    string
	Payload []byte
}

// A client is a peer that waits for the answer to a batch.
type client struct {
	peer *peer
	id   int64
}

func (d *Driver) encode(m *wire.Message, now micros) []byte {
	m.Sender = wire.Sender{Born: d.self.Born, Age: now, Holders: d.self.Holders, HasRedis: d.hasRedis(), Leaving: d.Closed()}
	return m.Encode()
}

// post has a message go with the next Step.
func (d *Driver) post(to *peer, m *wire.Message, now micros) {
	d.outgoing = append(d.outgoing, Message{to.name, d.encode(m, now)})
}

// broadcast is post for each peer that has spoken, and that a function accepts.
func (d *Driver) broadcast(m *wire.Message, to func(*peer) bool, now micros) {
	var payload []byte
	for _, p := range d.peers {
		if !p.met || !to(p) {
			continue
		}
		if payload == nil {
			payload = d.encode(m, now)
		}
		d.outgoing = append(d.outgoing, Message{p.name, payload})
	}
}

// request sends a batch to a peer, and has it fail at its deadline.
func (d *Driver) request(kind wire.Kind, b *Batch) {
	m := wire.Message{Kind: kind, ID: b.id, Batch: b.Batch}
	if b.line.shard != nil {
		m.Tag = b.line.shard.tag
	}
	d.post(b.line.peer, &m, b.sent)
	d.requests = append(d.requests, b)
}

// expireRequests fails the batches that peers have not answered in time, and returns when the next is due.
func (d *Driver) expireRequests(now micros) (next micros) {
	for len(d.requests) > 0 {
		b := d.requests[0]
		if now < b.Deadline {
			return b.Deadline
		}
		if d.requests = slices.Delete(d.requests, 0, 1); d.heardAt < b.sent {
			d.deaf, d.rerouteAt = true, now
			d.broadcast(&wire.Message{Kind: wire.Hello}, func(p *peer) bool { return !p.line.Down() }, now) // in case only some are gone
		}
		d.Fail(b, now)
	}
	return never
}

// Receive takes in a peer's message. It ignores those of other releases, and of nodes that
// have not joined.
func (d *Driver) Receive(from string, payload []byte, now allocation.Micros) error {
	m, err := d.decoder.Decode(payload)
	i, known := d.findPeer(from)
	if errors.Is(err, wire.ErrOtherVersion) {
		return nil
	} else if err != nil || !known {
		return err
	}
	p := d.peers[i]
	switch d.hear(p, m.Sender, now); m.Kind {
	case wire.Hello:
		d.post(p, &wire.Message{Kind: wire.Status}, now)
	case wire.Apply, wire.Relay, wire.Bequeath:
		d.serve(client{p, m.ID}, m, now)
	case wire.Answer, wire.Refusal:
		return d.takeAnswer(m, now)
	case wire.Notices:
		return d.hearNotices([]byte(m.Notices), now)
	}
	return nil
}

func (d *Driver) takeAnswer(m *wire.Message, now micros) error {
	i := slices.IndexFunc(d.requests, func(b *Batch) bool { return b.id == m.ID })
	if i < 0 { // it is late, or a copy
		return nil
	}
	b := d.requests[i]
	if m.Kind == wire.Answer && b.parcel == nil && !wire.Answers(&m.Reply, &b.Batch) {
		return errors.New("a peer's answer does not match its batch")
	}
	if d.requests = slices.Delete(d.requests, i, i+1); m.Kind == wire.Answer {
		d.Complete(b, &m.Reply, now)
	} else {
		d.Fail(b, now)
	}
	return nil
}

func (d *Driver) serve(c client, m *wire.Message, now micros) {
	switch home := d.homes[m.Tag]; {
	case d.Closed():
		d.answer(c, nil, now)
	case m.Kind == wire.Apply:
		reply := d.apply(&m.Batch, now)
		d.answer(c, &reply, now)
	case m.Kind == wire.Bequeath && home != nil && home.backlog.add(m.Batch):
		d.answer(c, new(allocation.Reply), now)
	case m.Kind == wire.Relay && home != nil && !home.direct.Down() && len(d.relays)+d.relaying < maxRelayed:
		c.peer.relayedAt, d.relayedAt = now, now
		d.relays = append(d.relays, &Batch{Batch: m.Batch, Deadline: now + micros(d.engine.timeout.Load()), client: &c})
	default:
		d.answer(c, nil, now)
	}
}

// answer sends a client its reply or, for nil, a refusal. If journals make the reply too long
// it goes without them, and the client asks for shorter pages.
func (d *Driver) answer(c client, reply *allocation.Reply, now micros) {
	m := wire.Message{Kind: wire.Refusal, ID: c.id}
	if reply != nil {
		m.Kind, m.Reply = wire.Answer, *reply
	}
	payload := d.encode(&m, now)
	if len(payload) > wire.MaxSize {
		m.Reply.Pages = slices.Repeat([]allocation.Page{{Failed: true}}, len(m.Reply.Pages))
		payload = d.encode(&m, now)
	}
	d.outgoing = append(d.outgoing, Message{c.peer.name, payload})
}

// apply runs a batch on the node's own ledger.
func (d *Driver) apply(b *allocation.Batch, now micros) allocation.Reply {
	at := d.engine.LedgerTime(now)
	if slices.ContainsFunc(b.Syncs, func(s allocation.Sync) bool { return s.Reset }) {
		at++ // so that what came in the same microsecond is before it
	}
	d.ledgerUsedAt = now
	return d.ledger.Apply(b, at)
}
