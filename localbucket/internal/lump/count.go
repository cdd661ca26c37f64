package lump

import (
	"math/bits"

	"github.com/weir/weir/allocation"
)

// A Count is what a node has spent of a key, less what it has reported. That is negative
// when a lump has been reported ahead of the spending.
//
// Its lowest byte is its phase: the random offset, as a part of a lump.
type Count int64

const (
	phaseBits = 8
	maxCount  = 1 << 54
)

// NewCount returns a count of zero.
func NewCount(phase uint8) Count { return Count(phase) }

// Tokens returns the amount.
func (c Count) Tokens() allocation.Tokens { return tokens(c >> phaseBits) }

// Set changes the amount.
func (c *Count) Set(amount tokens) {
	*c = Count(min(max(amount, -maxCount), maxCount))<<phaseBits | Count(uint8(*c))
}

// Add counts a cost. A refund or a report is negative.
func (c *Count) Add(amount tokens) { c.Set(c.Tokens() + amount) }

// Shift gives the count another phase. Those that follow each other are spread evenly.
func (c *Count) Shift() {
	const step = 159 // 256 over the golden ratio
	*c = Count(c.Tokens())<<phaseBits | Count(uint8(*c)+step)
}

func (c Count) position(size tokens) tokens {
	offset, _ := bits.Mul64(uint64(size), uint64(c)<<56|1<<55)
	return c.Tokens() + tokens(offset)
}

// Due returns the whole lumps to report. They are negative after refunds.
func (c Count) Due(size tokens) allocation.Tokens {
	switch at := c.position(size); {
	case at < 0:
		return -((size - 1 - at) / size * size)
	case at < size:
		return 0
	default:
		return at - at%size
	}
}

// UntilDue returns how much more must be spent for a lump to be due.
func (c Count) UntilDue(size tokens) allocation.Tokens { return size - c.position(size) }
