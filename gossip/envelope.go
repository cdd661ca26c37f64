package gossip

import (
	"errors"
	"fmt"
	"math"
)

// MaxPayload is the most bytes that one message carries. With its envelope and
// encryption, it then fits an unfragmented packet.
const MaxPayload = 1000

const (
	envelopeVersion = 1
	headerLength    = 3
	maxNameLength   = math.MaxUint8
)

type envelopeKind byte

const (
	kindPayload  envelopeKind = 1 + iota
	kindGoodbye               // the sender is leaving
	kindFarewell              // the sender has heard a goodbye
)

// An envelope is laid out as a byte each for the version, the kind and the length
// of the sender's name, then the name, then the payload.
type envelope struct {
	kind    envelopeKind
	from    string
	payload []byte
}

func (e envelope) encode() []byte {
	b := make([]byte, 0, headerLength+len(e.from)+len(e.payload))
	b = append(b, envelopeVersion, byte(e.kind), byte(len(e.from)))
	b = append(b, e.from...)
	return append(b, e.payload...)
}

// decodeEnvelope returns an envelope whose payload is part of b.
func decodeEnvelope(b []byte) (envelope, error) {
	if len(b) < headerLength {
		return envelope{}, errors.New("truncated header")
	}
	version, kind, nameLength, rest := b[0], envelopeKind(b[1]), int(b[2]), b[headerLength:]
	switch {
	case version != envelopeVersion:
		return envelope{}, fmt.Errorf("unknown version %d", version)
	case kind < kindPayload || kind > kindFarewell:
		return envelope{}, fmt.Errorf("unknown kind %d", kind)
	case nameLength == 0 || nameLength > len(rest):
		return envelope{}, errors.New("missing or truncated sender")
	case len(rest)-nameLength > MaxPayload:
		return envelope{}, fmt.Errorf("payload of more than %d bytes", MaxPayload)
	}
	return envelope{kind: kind, from: string(rest[:nameLength]), payload: rest[nameLength:]}, nil
}
