package override

import (
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/allocation"
)

// An ID stands for a client key outside its process, under any rule. Its first 12
// bytes are from SHA-256 and identify the key. The last 4 are a fingerprint that is
// cheap enough to work out for each request. IDs are stored, so neither may change.
type ID [16]byte

const fingerprintAt = 12

// NewID returns the ID of a key.
func NewID(key string) ID {
	id := ID(allocation.NewKeyID("", key))
	binary.BigEndian.PutUint32(id[fingerprintAt:], fingerprint(key))
	return id
}

func fingerprint(key string) uint32 { return uint32(xxhash.Sum64String(key)) }

func (id ID) fingerprint() uint32 { return binary.BigEndian.Uint32(id[fingerprintAt:]) }

// String returns 32 hexadecimal digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText makes an ID its String in JSON.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads a String. Its error does not quote the text, which may be a key.
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return errors.New("an id is 32 hexadecimal digits, as weir top and weir overrides print it")
	}
	*id = ID(raw)
	return nil
}
