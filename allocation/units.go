package allocation

import (
	"math"
	"math/bits"
	"time"
)

// Tokens is an amount of quota.
type Tokens int64

// A Fraction is a part of a whole, from 0 to 1.
type Fraction float64

// Micros is an instant or a span in microseconds, the resolution of Redis's
// clock. The ledger's instants count from the Unix epoch; a node's count from
// its start, on its monotonic clock.
type Micros int64

// Spans, and an instant that never comes.
const (
	Millisecond Micros = 1000
	Second             = 1000 * Millisecond
	Never       Micros = math.MaxInt64
)

// ToMicros converts d, rounding toward zero.
func ToMicros(d time.Duration) Micros { return Micros(d / time.Microsecond) }

// Duration converts a span.
func (m Micros) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// saturation bounds every count, so that sums stay exact in Lua's doubles.
const saturation = 1 << 52

// mulDiv returns the quotient and remainder of (a·b + carry) / m, exactly. The
// quotient stops at saturation. No argument may be negative, nor m zero.
func mulDiv(a, b, carry, m int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, overflow := bits.Add64(lo, uint64(carry), 0)
	if hi += overflow; hi >= uint64(m) {
		return saturation, 0
	}
	q, r := bits.Div64(hi, lo, uint64(m))
	if q >= saturation {
		return saturation, 0
	}
	return int64(q), int64(r)
}
