package keytable

import (
	"math"
	"strings"
	"unsafe"
)

// A Key is the first field of an entry, which must come from NewEntry. It takes one byte, where a
// string would take sixteen. Its text lies just before it in the same allocation, so that comparing
// the text brings the entry into the cache. For a key of over 48 bytes, a string lies there.
type Key struct{ length uint8 }

// long stands for the length of such a key.
const long = math.MaxUint8

// NewEntry returns an E with a copy of the key, and otherwise zero. E begins with a Key.
func NewEntry[E any](key string) *E {
	switch {
	case len(key) <= 16:
		return withText[[16]byte, E](key)
	case len(key) <= 32:
		return withText[[32]byte, E](key)
	case len(key) <= 48:
		return withText[[48]byte, E](key)
	}
	both := &struct {
		text  string
		entry E
	}{text: strings.Clone(key)}
	keyOf(&both.entry).length = long
	return &both.entry
}

func withText[Text [16]byte | [32]byte | [48]byte, E any](key string) *E {
	both := new(struct {
		text  Text
		entry E
	})
	k := keyOf(&both.entry)
	k.length = uint8(len(key))
	copy(unsafe.Slice(k.before(len(key)), len(key)), key)
	return &both.entry
}

func keyOf[E any](e *E) *Key { return (*Key)(unsafe.Pointer(e)) }

func (k *Key) before(bytes int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(k), -bytes)) }

// String returns the key's text.
func (k *Key) String() string {
	if k.length == long {
		return *(*string)(unsafe.Pointer(k.before(int(unsafe.Sizeof("")))))
	}
	return unsafe.String(k.before(int(k.length)), k.length)
}

func (k *Key) is(key string) bool { return k.String() == key }
