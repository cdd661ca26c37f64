package gossip

import (
	"errors"
	"fmt"
	"math"
)

// MaxPayload is the most bytes that one message carries.
const MaxPayload = 256 << 10

// packetPayload is the most bytes of a message that one packet carries. With its
// headers and encryption, the packet then fits an MTU of 1,400 bytes.
const packetPayload = 1000

const (
	envelopeVersion = 1
	headerLength    = 3
	maxNameLength   = math.MaxUint8
	maxEnvelope     = headerLength + maxNameLength + fragmentHeaderLength + packetPayload
)

type envelopeKind byte

const (
	kindPayload  envelopeKind = 1 + iota
	kindGoodbye               // the sender is leaving
	kindFarewell              // the sender has heard a goodbye
	kindFragment              // the payload is a fragment
)

// An envelope is laid out as a byte each for the version, the kind and the length
// of the sender's name, then the name, then the payload.
type envelope struct {
	kind    envelopeKind
	from    string
	payload []byte
}

func (e envelope) appendTo(b []byte) []byte {
	b = append(b, envelopeVersion, byte(e.kind), byte(len(e.from)))
	b = append(b, e.from...)
	return append(b, e.payload...)
}

// decodeEnvelope returns an envelope whose payload is part of b. A fragment is
// left for decodeFragment to check.
func decodeEnvelope(b []byte) (envelope, error) {
	if len(b) < headerLength {
		return envelope{}, errors.New("truncated header")
	}
	version, kind, nameLength, rest := b[0], envelopeKind(b[1]), int(b[2]), b[headerLength:]
	switch {
	case version != envelopeVersion:
		return envelope{}, fmt.Errorf("unknown version %d", version)
	case kind < kindPayload || kind > kindFragment:
		return envelope{}, fmt.Errorf("unknown kind %d", kind)
	case nameLength == 0 || nameLength > len(rest):
		return envelope{}, errors.New("missing or truncated sender")
	case kind != kindFragment && len(rest)-nameLength > packetPayload:
		return envelope{}, fmt.Errorf("payload of more than %d bytes", packetPayload)
	}
	return envelope{kind: kind, from: string(rest[:nameLength]), payload: rest[nameLength:]}, nil
}
