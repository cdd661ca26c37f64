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
	"regexp"
	"slices"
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

// Cost returns the sum of some terms, rounded up.
func (m *Meter) Cost(terms []policy.CostTerm, header http.Header, ending Ending) Cost {
	var sum float64
	var inHeader, inBody, wantsBody bool
	for _, term := range terms {
		weight := cmp.Or(term.Weight, 1)
		if term.From.Kind == policy.FromResponse {
			f := m.fields.find(term.From.Name)
			sum, inBody, wantsBody = sum+f.value*weight, inBody || f.seen, true
		} else if cost, ok := headerCost(header, term.From.Name, weight); ok {
			sum, inHeader = sum+cost, true
		}
	}
	found := inHeader || inBody
	whole := m.began && m.fields.depth == 0 && m.fields.progress.isFinal(ending, m.fields.inEvents)
	return Cost{Amount: roundUp(sum), Found: found, Partial: wantsBody && (!found || !whole)}
}

// thousands matches a value such as 1,500, which may be one number or a list of two.
var thousands = regexp.MustCompile(`\d,\d{3}\b`)

// headerCost returns the greatest cost among a field's values, in the header and the
// trailer. One of several may be an echo of what the client sent.
func headerCost(header http.Header, name string, weight float64) (cost float64, found bool) {
	name = http.CanonicalHeaderKey(name)
	cost = math.Inf(-1)
	for _, line := range slices.Concat(header[name], header[http.TrailerPrefix+name]) {
		if thousands.MatchString(line) {
			return 0, false
		}
		for value := range strings.SplitSeq(line, ",") { // a proxy may have joined the lines
			if n, ok := parseCount(value); ok {
				cost, found = max(cost, n*weight), true
			}
		}
	}
	return cost, found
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
