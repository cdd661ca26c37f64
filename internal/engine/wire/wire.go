// Package wire is the format of what nodes say to each other over gossip.
//
// A message is its version, and then the fields of [Message] in order, with numbers as
// signed varints. What decodes is safe to give to a ledger.
package wire

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/allocation"
)

const (
	// MaxSize is the most that gossip carries in one message.
	MaxSize = 256 << 10

	version  = 2
	maxZones = 1024
)

// ErrOtherVersion is the error of a message from a release that speaks differently.
var ErrOtherVersion = errors.New("a peer's message is of another version")

// A Kind says what a message is for.
type Kind uint8

// The kinds.
const (
	// Hello asks for a Status, which says nothing but how its sender stands.
	Hello Kind = iota
	Status
	// Apply has the peer run a batch on its own ledger, and Relay has it pass one to Redis.
	// Bequeath has it keep one until Redis is back. Each gets an Answer or a Refusal.
	Apply
	Relay
	Bequeath
	Answer
	Refusal
	// Notices carries a message of package closure.
	Notices
)

// A Sender is how a node stands. Each of its messages says so.
type Sender struct {
	// Born is when it started, by its own wall clock, and Age how long ago that was.
	Born, Age allocation.Micros
	// Holders is the number of nodes among which it would divide the ledger.
	Holders           int
	HasRedis, Leaving bool
}

// A Message has the fields that its Kind needs.
type Message struct {
	Kind   Kind
	Sender Sender
	// ID pairs a batch with its Answer or Refusal.
	ID int64
	// Tag is one of those of the shard that a Relay is for.
	Tag     int
	Batch   allocation.Batch
	Reply   allocation.Reply
	Notices string
}

// Encode returns the message's bytes, which may be more than MaxSize.
func (m *Message) Encode() []byte {
	c := coder{data: append(make([]byte, 0, 256), version)}
	c.message(m)
	return c.data
}

// A Decoder remembers the time zones that it has loaded. The zero value is ready for use.
type Decoder struct{ zones map[string]*time.Location }

// Decode returns the message in some bytes, with which it shares nothing.
func (d *Decoder) Decode(data []byte) (*Message, error) {
	switch {
	case len(data) == 0 || len(data) > MaxSize:
		return nil, fmt.Errorf("a peer's message has %d bytes, want 1 to %d", len(data), MaxSize)
	case data[0] != version:
		return nil, ErrOtherVersion
	}
	m, c := new(Message), coder{data: data[1:], decoder: d}
	c.message(m)
	if c.require(len(c.data) == 0, "it goes on past its end"); c.err != nil {
		return nil, fmt.Errorf("a peer's message is malformed: %w", c.err)
	}
	return m, nil
}

func (d *Decoder) zone(name string) (*time.Location, error) {
	if zone := d.zones[name]; zone != nil {
		return zone, nil
	}
	zone, err := time.LoadLocation(name)
	if d.zones == nil || len(d.zones) >= maxZones {
		d.zones = make(map[string]*time.Location)
	}
	d.zones[name] = zone
	return zone, err
}

func (c *coder) message(m *Message) {
	within(c, &m.Kind, int64(Hello), int64(Notices))
	signed(c, &m.Sender.Born, &m.Sender.Age)
	unsigned(c, &m.Sender.Holders)
	c.flags(&m.Sender.HasRedis, &m.Sender.Leaving)
	unsigned(c, &m.ID)
	switch m.Kind {
	case Apply, Relay, Bequeath:
		within(c, &m.Tag, 0, allocation.ControlTag)
		c.batch(&m.Batch)
	case Answer:
		c.reply(&m.Reply)
	case Notices:
		c.text(&m.Notices, MaxSize)
	}
}
