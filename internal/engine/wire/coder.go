package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// maxNumber bounds every number, so that the ledger's sums cannot overflow.
const maxNumber = 1 << 54

var errShort = errors.New("it ends early")

// A coder either writes or reads, so that one function states each type's layout for both.
// After an error it reads only zeros.
type coder struct {
	data    []byte
	decoder *Decoder // nil while writing
	err     error
}

func (c *coder) reading() bool { return c.decoder != nil }

func (c *coder) fail(err error) {
	if c.data = nil; c.err == nil {
		c.err = err
	}
}

// require refuses what has been read unless a condition holds.
func (c *coder) require(holds bool, otherwise string) {
	if c.reading() && !holds {
		c.fail(errors.New(otherwise))
	}
}

type integer interface{ ~int | ~int64 | ~uint8 }

// within codes a number from least to most.
func within[N integer](c *coder, n *N, least, most int64) {
	if !c.reading() {
		c.data = binary.AppendVarint(c.data, int64(*n))
		return
	}
	switch value, size := binary.Varint(c.data); {
	case size <= 0:
		c.fail(errShort)
	case value < least || value > most:
		c.fail(fmt.Errorf("it has %d in place of %d to %d", value, least, most))
	default:
		*n, c.data = N(value), c.data[size:]
	}
}

func signed[N integer](c *coder, numbers ...*N) {
	for _, n := range numbers {
		within(c, n, -maxNumber, maxNumber)
	}
}

func unsigned[N integer](c *coder, numbers ...*N) {
	for _, n := range numbers {
		within(c, n, 0, maxNumber)
	}
}

func (c *coder) flags(flags ...*bool) {
	bits := 0
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	within(c, &bits, 0, 1<<len(flags)-1)
	for i := 0; i < len(flags) && c.reading(); i++ {
		*flags[i] = bits>>i&1 == 1
	}
}

// fixed codes bytes whose number both sides know.
func (c *coder) fixed(b []byte) {
	switch {
	case !c.reading():
		c.data = append(c.data, b...)
	case len(c.data) < len(b):
		c.fail(errShort)
	default:
		c.data = c.data[copy(b, c.data):]
	}
}

// length codes how many things follow, each of which takes at least a byte.
func (c *coder) length(n, most int) int {
	if within(c, &n, 0, int64(most)); c.reading() && n > len(c.data) {
		c.fail(errShort)
		return 0
	}
	return n
}

func (c *coder) text(s *string, most int) {
	if n := c.length(len(*s), most); c.reading() {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

func list[S ~[]E, E any](c *coder, s *S, most int, each func(*coder, *E)) {
	if n := c.length(len(*s), most); c.reading() && n > 0 {
		*s = make(S, n)
	}
	for i := range *s {
		each(c, &(*s)[i])
	}
}

func optional[E any](c *coder, p **E, each func(*coder, *E)) {
	present := *p != nil
	if c.flags(&present); !present {
		return
	}
	if c.reading() {
		*p = new(E)
	}
	each(c, *p)
}
