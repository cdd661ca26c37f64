// Package usage reads what a response says that it cost, as the response passes.
//
// A Meter keeps none of the body, so its memory does not grow with the body's size,
// and it does all its work within Write. It does not validate JSON.
package usage

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/policy"
)

// A Meter measures one response. It is not safe for concurrent use.
type Meter struct {
	fields  scanner
	body    io.Writer // takes the body as it is sent; nil if it is not read
	inflate *inflater
	began   bool // the body is or was read
}

// Want adds the fields of the body that some terms name. Call it before Begin.
func (m *Meter) Want(terms []policy.CostTerm) {
	for _, term := range terms {
		if term.From.Kind == policy.FromResponse && m.fields.find(term.From.Name) == nil {
			m.fields.want(term.From.Name)
		}
	}
}

// ReadsBody reports whether any field is wanted.
func (m *Meter) ReadsBody() bool { return len(m.fields.wanted) > 0 }

// Begin takes the response's header. A body in a content coding that the meter
// cannot decode is not read.
func (m *Meter) Begin(header http.Header) {
	if !m.ReadsBody() {
		return
	}
	var plain io.Writer = &m.fields
	if strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "text/event-stream") {
		m.fields.inEvents = true
		plain = &events{data: &m.fields}
	}
	coding := strings.ToLower(strings.Join(header.Values("Content-Encoding"), ","))
	if coding == "" || coding == "identity" {
		m.body = plain
	} else if open := decoderOf(coding); open != nil {
		m.inflate = newInflater(open, plain)
		m.body = m.inflate
	}
	m.began = m.body != nil
}

// Write takes the next piece of the body. It never fails.
func (m *Meter) Write(p []byte) (int, error) {
	if m.body == nil {
		return len(p), nil
	}
	return m.body.Write(p)
}

// Close frees the decoder of a compressed body. Later writes are ignored.
func (m *Meter) Close() {
	if m.inflate != nil {
		m.inflate.stop()
	}
	m.body = nil
}

// A Cost is the sum of the terms that a response has reported.
type Cost struct {
	Amount int64
	// Found says that the response had at least one of the terms.
	Found bool
	// Partial says that the true cost may be higher than Amount.
	Partial bool
}

// Cost returns the sum of some terms so far, rounded up. cut says that the response
// has not reached its end.
func (m *Meter) Cost(terms []policy.CostTerm, header http.Header, cut bool) Cost {
	var sum float64
	var inHeader, inBody, wantsBody, lacking bool
	for _, term := range terms {
		var value float64
		if term.From.Kind == policy.FromResponse {
			f := m.fields.find(term.From.Name)
			value, inBody, wantsBody, lacking = f.value, inBody || f.seen, true, lacking || !f.seen
		} else if n, ok := parseCount(headerOrTrailer(header, term.From.Name)); ok {
			value, inHeader = n, true
		}
		sum += value * cmp.Or(term.Weight, 1)
	}
	// One event may follow a stream's final count, to close the stream. If more
	// followed the last count, they carried output that nothing has counted yet.
	// And an object that is cut off may have been about to give the other terms.
	stale := cut && (m.fields.sinceCount > 1 || lacking && m.fields.sinceCount == 0 && m.fields.depth > 0)
	// A header alone is the whole cost only if all of the body was read, and had no term.
	unread := !inBody && (!inHeader || cut || !m.began)
	return Cost{Amount: roundUp(sum), Found: inHeader || inBody, Partial: wantsBody && (unread || stale)}
}

func headerOrTrailer(header http.Header, name string) string {
	return cmp.Or(header.Get(name), header.Get(http.TrailerPrefix+http.CanonicalHeaderKey(name)))
}

func parseCount(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return min(n, policy.MaxCount), err == nil && n >= 0
}

// roundUp ignores the error of binary fractions, by which 30 × 0.1 is over 3.
func roundUp(sum float64) int64 {
	const noise = 1e-7
	return int64(min(max(math.Ceil(sum-noise), 0), policy.MaxCount))
}
