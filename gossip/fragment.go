package gossip

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	fragmentHeaderLength = 10
	maxFragments         = (MaxPayload + packetPayload - 1) / packetPayload
)

// A fragment is one packet's share of a message that needs several. It is the
// payload of an envelope, laid out as four bytes each for the message's number and
// size, two for the index, all big-endian, and then the data. Every fragment but
// the last has packetPayload bytes of data.
type fragment struct {
	message uint32 // tells apart the messages of one sender
	size    int    // of the whole message
	index   int
	data    []byte
}

func fragmentCount(size int) int { return (size + packetPayload - 1) / packetPayload }

// fragmentOf returns a fragment whose data is part of payload.
func fragmentOf(message uint32, payload []byte, index int) fragment {
	rest := payload[index*packetPayload:]
	return fragment{message, len(payload), index, rest[:min(len(rest), packetPayload)]}
}

func (f fragment) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, f.message)
	b = binary.BigEndian.AppendUint32(b, uint32(f.size))
	b = binary.BigEndian.AppendUint16(b, uint16(f.index))
	return append(b, f.data...)
}

// decodeFragment returns a fragment whose data is part of b, and exactly fills its
// place in the message.
func decodeFragment(b []byte) (fragment, error) {
	if len(b) < fragmentHeaderLength {
		return fragment{}, errors.New("truncated fragment header")
	}
	size := binary.BigEndian.Uint32(b[4:])
	if size <= packetPayload || size > MaxPayload {
		return fragment{}, fmt.Errorf("fragment of a message of %d bytes: want %d to %d", size, packetPayload+1, MaxPayload)
	}
	f := fragment{binary.BigEndian.Uint32(b), int(size), int(binary.BigEndian.Uint16(b[8:])), b[fragmentHeaderLength:]}
	if count := fragmentCount(f.size); f.index >= count {
		return fragment{}, fmt.Errorf("fragment %d of a message that has only %d", f.index+1, count)
	}
	if want := min(f.size-f.index*packetPayload, packetPayload); len(f.data) != want {
		return fragment{}, fmt.Errorf("fragment of %d bytes: want %d", len(f.data), want)
	}
	return f, nil
}
