package usage_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/usage"
	"github.com/weir/weir/policy"
)

const (
	asJSON   = "application/json"
	asEvents = "text/event-stream; charset=utf-8"

	messageStart = "event: message_start\ndata: {\"message\":{\"content\":[],\"usage\":{\"input_tokens\":25,\"output_tokens\":1}}}\n\n"
	textDelta    = "event: content_block_delta\ndata: {\"delta\":{\"text\":\"}\\\"usage\\\":{\"}}\n\n"
	messageDelta = "event: message_delta\ndata: {\"usage\":{\"input_tokens\":null,\"output_tokens\":15}}\n\n"
	messageStop  = "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
)

func term(name string, weight float64) policy.CostTerm {
	return policy.CostTerm{From: policy.Source{Kind: policy.FromResponse, Name: name}, Weight: weight}
}

func total() []policy.CostTerm { return []policy.CostTerm{term("usage.total_tokens", 0)} }

func priced() []policy.CostTerm {
	return []policy.CostTerm{term("usage.input_tokens", 0), term("usage.output_tokens", 5), term("usage.absent", 2)}
}

func exactly(amount int64) usage.Cost { return usage.Cost{Amount: amount, Found: true} }

func atLeast(amount int64) usage.Cost { return usage.Cost{Amount: amount, Found: true, Partial: true} }

func begin(terms []policy.CostTerm, header http.Header) *usage.Meter {
	var m usage.Meter
	m.Want(terms)
	m.Begin(header)
	return &m
}

// encode compresses a body. One that is cut is flushed, and has no end.
func encode(coding, body string, cut bool) []byte {
	var out bytes.Buffer
	var w interface {
		io.WriteCloser
		Flush() error
	}
	switch coding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	default:
		return []byte(body)
	}
	_, _ = io.WriteString(w, body)
	if _ = w.Flush(); !cut {
		_ = w.Close()
	}
	return out.Bytes()
}

func TestUsageIsFoundHoweverTheBodyIsSplitOrCompressed(t *testing.T) {
	nothing := usage.Cost{Partial: true}
	for name, c := range map[string]struct {
		terms      []policy.CostTerm
		kind, body string
		ending     usage.Ending
		want       usage.Cost
	}{
		"an object":         {total(), asJSON, "\uFEFF{\n \"usage\" : {\"a\": [1, {}], \"\": \"\", \"total_tokens\": 30 }\n}", usage.Returned, exactly(30)},
		"a quoted number":   {total(), "", `{"usage":{"total_tokens":"30"}}`, usage.Returned, exactly(30)},
		"zero":              {total(), asJSON, `{"usage":{"total_tokens":0}}`, usage.Returned, exactly(0)},
		"too much":          {total(), asJSON, `{"usage":{"total_tokens":1e300}}`, usage.Returned, exactly(policy.MaxCount)},
		"no count":          {total(), asJSON, `{"usage":{"total_tokens":-5}}{"usage":{"total_tokens":[7]}}{"usage":{"total_tokens":"NaN"}}`, usage.Returned, nothing},
		"lookalikes":        {total(), asJSON, `{"a":"\\","b":"\"usage\":{\"total_tokens\":9}","response":{"usage":{"total_tokens":9}},"usage":{"c":{"total_tokens":9}}}`, usage.Returned, nothing},
		"a page":            {total(), "text/html", `<p>{"usage":{"total_tokens":9}}`, usage.Returned, nothing},
		"half a number":     {total(), asJSON, `{"usage":{"total_tokens":12`, usage.Cut, nothing},
		"lines of JSON":     {total(), "application/x-ndjson", "{\"usage\":null}\n{\"usage\":{\"total_tokens\":8}}\n", usage.Returned, exactly(8)},
		"an array":          {total(), asJSON, `[{"usage":{"total_tokens":3}},{"usage":{"total_tokens":8}}]`, usage.Returned, exactly(8)},
		"an element":        {[]policy.CostTerm{term("a.1.n", 0)}, asJSON, `{"a":[{"n":9},{"n":4},{"n":9}]}`, usage.Returned, exactly(4)},
		"fractions":         {[]policy.CostTerm{term("a", 0.1), term("b", 0.07)}, asJSON, `{"a":30,"b":100}`, usage.Returned, exactly(10)},
		"rounding up":       {[]policy.CostTerm{term("a", 0.1)}, asJSON, `{"a":31}`, usage.Returned, exactly(4)},
		"a discount":        {[]policy.CostTerm{term("a", 0), term("b", -0.9)}, asJSON, `{"a":1000,"b":800}`, usage.Returned, exactly(280)},
		"chat chunks":       {total(), asEvents, "data: {\"usage\":null}\n\ndata: {\"usage\":{\"total_tokens\":70}}\n\ndata: [DONE]\n\n", usage.Cut, exactly(70)},
		"running totals":    {total(), asEvents, "data:{\"usage\":{\"total_tokens\":5}}\r\rdata:{\"usage\":{\"total_tokens\":9}}", usage.Returned, exactly(9)},
		"a response event":  {total(), asEvents, "event: response.completed\ndata: {\"response\":{\"usage\":{\"total_tokens\":48}}}\n\n", usage.Returned, exactly(48)},
		"data on two lines": {total(), asEvents, "\uFEFFdata: {\"usage\":\r\n: {\"\r\ndata: {\"total_tokens\":6}}\r\n\r\n", usage.Returned, exactly(6)},
		"after a bad event": {total(), asEvents, "data: {\"a\n\ndata: oops\n\ndata: {\"usage\":{\"total_tokens\":6}}\n\n", usage.Returned, exactly(6)},
		"a comment":         {total(), asEvents, ": data: {\"usage\":{\"total_tokens\":6}}\n\n", usage.Returned, nothing},
		"message events":    {priced(), asEvents, messageStart + textDelta + textDelta + messageDelta + messageStop, usage.Returned, exactly(100)},
		"cut at their end":  {priced(), asEvents, messageStart + textDelta + textDelta + messageDelta + messageStop, usage.Cut, exactly(100)},
		"cut between terms": {priced(), asJSON, `{"usage":{"input_tokens":25,"outp`, usage.Cut, atLeast(25)},
		"cut in the middle": {priced(), asEvents, messageStart + textDelta + textDelta, usage.Cut, atLeast(30)},
	} {
		for _, coding := range []string{"", "gzip", "deflate"} {
			header, body := http.Header{"Content-Type": {c.kind}, "Content-Encoding": {coding}}, encode(coding, c.body, c.ending == usage.Cut)
			for _, size := range []int{1, 2, 7, len(body)} {
				m := begin(c.terms, header)
				for piece := range slices.Chunk(body, size) {
					_, _ = m.Write(piece)
				}
				m.Close()
				if got := m.Cost(c.terms, header, c.ending); got != c.want {
					t.Errorf("%s, %q in pieces of %d: got %+v, want %+v", name, coding, size, got, c.want)
				}
			}
		}
	}
}

func randomValue(r *rand.Rand, depth int) any {
	names := []string{"usage", "total_tokens", "", `"}\`, "é\n"}
	switch kind := r.IntN(8); {
	case depth > 0 && kind < 4:
		object := map[string]any{}
		for range r.IntN(6) {
			object[names[r.IntN(len(names))]] = randomValue(r, depth-1)
		}
		return object
	case depth > 0 && kind == 4:
		return []any{randomValue(r, depth-1), randomValue(r, depth-1)}
	case kind == 5:
		return names[r.IntN(len(names))]
	}
	return r.IntN(1000)
}

func TestTheScannerAgreesWithEncodingJSON(t *testing.T) {
	r, found := rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		inner := randomValue(r, 3)
		body, _ := json.Marshal(map[string]any{"a": randomValue(r, 4), "usage": inner, "z": randomValue(r, 4)})
		object, _ := inner.(map[string]any)
		want, has := object["total_tokens"].(int)
		m := begin(total(), nil)
		_, _ = m.Write(body)
		if got := m.Cost(total(), nil, usage.Returned); got.Found != has || got.Amount != int64(want) {
			t.Fatalf("got %+v in %s", got, body)
		} else if has {
			found++
		}
	}
	if found < 50 {
		t.Errorf("only %d bodies had the field", found)
	}
}

func TestMemoryDoesNotGrowWithTheBody(t *testing.T) {
	const size = 4 << 20
	huge := `{"image":"` + strings.Repeat("x", size) + `","` + strings.Repeat("k", size) + `":` +
		strings.Repeat("[", size/4) + strings.Repeat("]", size/4) + `,"usage":{"total_tokens":7}}`
	for _, c := range [][3]string{{asJSON, "", huge}, {asEvents, "gzip", "data: " + huge}} {
		header, body := http.Header{"Content-Type": {c[0]}, "Content-Encoding": {c[1]}}, encode(c[1], c[2], false)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m := begin(total(), header)
		_, _ = m.Write(body)
		m.Close()
		runtime.ReadMemStats(&after)
		if got, bytes := m.Cost(total(), header, usage.Returned), after.TotalAlloc-before.TotalAlloc; got != exactly(7) || bytes > 128<<10 {
			t.Errorf("%s %s: got %+v, with %d bytes allocated", c[0], c[1], got, bytes)
		}
	}
}

func TestOnlyReadableCodingsAreOffered(t *testing.T) {
	for offer, want := range map[string]string{
		"gzip, deflate, br, zstd": "gzip, deflate", "br;q=1, GZIP;q=0.5": "GZIP;q=0.5", "br": "identity", "*": "identity", "gzip": "gzip",
	} {
		if got, narrowed := usage.ReadableCodings([]string{offer}); got != want || narrowed != (want != offer) {
			t.Errorf("%s: got %q, %t", offer, got, narrowed)
		}
	}
}

func TestOnlyAStreamThatEndedProperlyHasAFinalCount(t *testing.T) {
	const (
		early    = `data: {"candidates":[{"finishReason":null}],"usage":{"total_tokens":10}}` + "\n\n"
		last     = `data: {"candidates":[{"finishReason":"STOP"}],"usage":{"total_tokens":2006}}` + "\n\n"
		bare     = `data: {"usage":{"total_tokens":10}}` + "\n\n"
		bareLast = `data: {"usage":{"total_tokens":2006},"error":null}` + "\n\n"
		done     = "data: [DONE]\n\n"
		start    = `data: {"type":"message_start","message":{"usage":{"total_tokens":10}}}` + "\n\n"
	)
	// final has a letter for each of Returned, Abandoned and Cut.
	for name, c := range map[string]struct{ body, final string }{
		"one early count":           {early, "ynn"},
		"the prompt in every chunk": {early + early + early, "nnn"},
		"a finish reason":           {early + early + last, "yyn"},
		"a closing event":           {early + last + done, "yyy"},
		"another API, unfinished":   {bare + bare + bare, "ynn"},
		"another API, finished":     {bare + bare + bareLast, "yyn"},
		"a message with no stop":    {start + textDelta + textDelta, "nnn"},
		"half an event":             {bare + `data: {"usage":{"total_tokens":20`, "nnn"},
		"an error by name":          {start + "event: error\ndata: overloaded\n\n", "nnn"},
		"an error by type":          {bare + `data: {"type":"response.failed"}` + "\n\n", "nnn"},
		"an error, and then an end": {bare + bareLast + `data: {"error":{"code":500}}` + "\n\n" + done, "nnn"},
		"an error in lines of JSON": {`{"usage":{"total_tokens":10}}` + "\n" + `{"error":"overloaded"}`, "nnn"},
		"an end that the model wrote": {
			early + `data: {"text":"\n\ndata: [DONE]\n\n","call":{"type":"message_stop"}}` + "\n\n" + early, "nnn",
		},
		"no stream": {`{"choices":[],"usage":{"total_tokens":10}}`, "yyn"},
	} {
		header := http.Header{"Content-Type": {asEvents}}
		if c.body[0] == '{' {
			header = nil
		}
		m := begin(total(), header)
		for piece := range slices.Chunk([]byte(c.body), 3) {
			_, _ = m.Write(piece)
		}
		for ending, want := range c.final {
			if got := m.Cost(total(), header, usage.Ending(ending)); !got.Found || got.Partial != (want == 'n') {
				t.Errorf("%s, with ending %d: got %+v", name, ending, got)
			}
		}
	}
}

func TestTheDearestOfSeveralHeadersCounts(t *testing.T) {
	from := policy.Source{Kind: policy.FromResponseHeader, Name: "x-cost"}
	for _, c := range []struct {
		header http.Header
		want   usage.Cost
	}{
		{http.Header{"X-Cost": {"1", "9"}}, exactly(9)},
		{http.Header{"X-Cost": {"9", "1"}}, exactly(9)},
		{http.Header{"X-Cost": {"free", "1,9, 2"}}, exactly(9)},
		{http.Header{"X-Cost": {"1"}, http.TrailerPrefix + "X-Cost": {"9"}}, exactly(9)},
		{http.Header{"X-Cost": {"9"}, "X-Discount": {"8", "2"}}, exactly(7)},
		{http.Header{"X-Cost": {"1,500"}}, usage.Cost{}},
	} {
		terms := []policy.CostTerm{{From: from}, {From: policy.Source{Kind: from.Kind, Name: "X-Discount"}, Weight: -1}}
		if got := begin(terms, c.header).Cost(terms, c.header, usage.Returned); got != c.want {
			t.Errorf("%v: got %+v, want %+v", c.header, got, c.want)
		}
	}
}
