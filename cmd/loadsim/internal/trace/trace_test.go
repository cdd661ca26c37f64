package trace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const (
	header = "time,client,tokens_in,tokens_out\n"
	body   = "2024-03-14 10:00:00.25,ann,1200,30\n2024-03-14 10:00:01.5,bob,5,0\n2024-03-14 10:00:01,ann,7,1\n"
	clean  = header + body
	// cleanResult is the summary of clean.
	cleanResult = "0s ann 1230, 750ms ann 8, 1.25s bob 5"

	logLine = `192.0.2.1 - - [14/Mar/2024:10:00:00 +0100] "GET /a?b=c HTTP/1.1" 200 12 "-" "curl \"8\""` + "\n"
)

func mustRead(t *testing.T, text string, opts Options) *Trace {
	t.Helper()
	tr, err := Read(strings.NewReader(text), opts)
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func summary(tr *Trace) string {
	var parts []string
	for _, r := range tr.Requests {
		parts = append(parts, fmt.Sprint(r.At, " ", tr.Keys[r.Key], " ", r.Cost))
	}
	return strings.Join(parts, ", ")
}

func swap(text string, oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(text) }

func gzipped(tb testing.TB, text string) string {
	tb.Helper()
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, err := io.WriteString(w, text)
	if err := errors.Join(err, w.Close()); err != nil {
		tb.Fatal(err)
	}
	return buf.String()
}

func utf16(tb testing.TB, text string, order unicode.Endianness) string {
	tb.Helper()
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		tb.Fatal(err)
	}
	return encoded
}

// spellings are the ways in which people save clean.
func spellings(tb testing.TB) map[string]string {
	tb.Helper()
	semicolons := swap(clean, ",", ";")
	return map[string]string{
		"clean":             clean,
		"gzip":              gzipped(tb, clean),
		"two gzip members":  gzipped(tb, header) + gzipped(tb, body),
		"byte order mark":   "\ufeff" + clean,
		"UTF-16 LE":         utf16(tb, swap(clean, ",", "\t", "\n", "\r\n"), unicode.LittleEndian),
		"gzipped UTF-16 BE": gzipped(tb, utf16(tb, clean, unicode.BigEndian)),
		"CRLF":              swap(clean, "\n", "\r\n"),
		"CR":                swap(clean, "\n", "\r"),
		"no last line end":  strings.TrimSpace(clean),
		"blank rows":        "\n" + swap(clean, "\n", "\n \n,,,\n"),
		"bars":              swap(clean, ",", "|"),
		"sep line":          "sep=;\n" + semicolons,
		"decimal commas":    swap(semicolons, ".", ",", "1200", "1200,00"),
		"thousands point":   swap(semicolons, "1200", "1.200"),
		"thousands comma":   swap(clean, "1200", `"1,200"`),
		"thousands space":   swap(clean, "1200", "1\u202f200"),
		"exponent":          swap(clean, "1200", "1.2E+03"),
		"full-width digits": swap(clean, "1200", "１２００"),
		"titles":            "Requests, by time\nExported,2024-03-15 09:00\nTime zone,UTC\n\n" + clean,
		"group names":       "When,Who,Usage,Usage\n" + clean,
		"header as words":   " TIME , Client,Tokens In,tokensOut \n" + body,
		"padding":           swap(clean, ",", " , "),
		"quotes":            swap(clean, "ann", ` "ann"`, "time", `"time"`),
		"empty last column": swap(clean, "\n", ",\n"),
		"repeated header":   swap(clean, "0\n", "0\n\ufeff"+header),
		"notes":             swap(clean, "out\n", "out,note\n", "30\n", "30,\"a, \"\"b\"\"\n\nc\"\n", ",0\n", ",0,5\" disk\n"),
		"date and time":     "date," + header + swap(body, " ", ","),
		"Unix seconds":      swap(clean, "2024-03-14 10:00:0", "171041040"),
		"JSON Lines": `{"time":"2024-03-14T10:00:00.25Z","client":"ann","tokens":{"in":1200,"out":30}}
			{"tokens":{"out":0,"in":"5"},"client":"bob","time":"2024-03-14T11:00:01.5+01:00","tags":[1]}
			{"time":"2024-03-14T10:00:01Z","client":"\u0061nn","tokens.in":7.0,"tokens.out":1}`,
	}
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	start := time.Date(2024, time.March, 14, 10, 0, 0, 250e6, time.UTC)
	for name, text := range spellings(t) {
		t.Run(name, func(t *testing.T) {
			tr, err := Read(iotest.OneByteReader(strings.NewReader(text)), Options{Key: "client", Cost: "tokens_in + tokens_out"})
			if err != nil {
				t.Fatal(err)
			}
			if got := summary(tr); got != cleanResult || tr.Skipped != 0 || !tr.Start.Equal(start) {
				t.Errorf("got %s from %v, skipping %v; want %s from %v", got, tr.Start, tr.Problems, cleanResult, start)
			}
		})
	}
}

func TestColumnsAndUnits(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		opts Options
		want string
	}{
		"defaults":             {clean, Options{}, "0s all 1, 750ms all 1, 1.25s all 1"},
		"no header":            {body, Options{Key: "2", Cost: "3+4"}, cleanResult},
		"bare times":           {"1710410400\n1710410402\n", Options{}, "0s all 1, 2s all 1"},
		"unit by flag":         {"timestamp\n0\n1500\n", Options{TimeUnit: "ms"}, "0s all 1, 1.5s all 1"},
		"unit by name":         {"startTime (ms),response_time\n0,3\n1500,4\n", Options{}, "0s all 1, 1.5s all 1"},
		"flag over name":       {"time_ms\n0\n2\n", Options{TimeUnit: "s"}, "0s all 1, 2s all 1"},
		"Unix nanoseconds":     {`{"ts":1710410400000000001}` + "\n" + `{"ts":1710410400000000002}`, Options{}, "0s all 1, 1ns all 1"},
		"nginx msec":           {"msec,request_time\n1710410400.125,0.2\n1710410400.375,0.1\n", Options{}, "0s all 1, 250ms all 1"},
		"serial dates":         {"date\n45355.25\n45355.5\n", Options{TimeUnit: "d"}, "0s all 1, 6h0m0s all 1"},
		"decimal comma alone":  {"time_s\n0,5\n1,750\n", Options{}, "0s all 1, 1.25s all 1"},
		"decimal by flag":      {"time_s;n\n1,500;1.000\n2,250;2\n", Options{Cost: "n", Decimal: "comma"}, "0s all 1000, 750ms all 2"},
		"times of day":         {"time\n23:00:00\n23:00:01.5\n", Options{}, "0s all 1, 1.5s all 1"},
		"order by flag":        {"t\n3/4/2024 10:00\n3/5/2024 10:00\n", Options{DateOrder: "mdy"}, "0s all 1, 24h0m0s all 1"},
		"month first by a row": {"t\n3/11/2024 10:00\n3/12/2024 10:00\n3/13/2024 10:00\n", Options{}, "0s all 1, 24h0m0s all 1, 48h0m0s all 1"},
		"day first by a row":   {"t\n11/3/2024 10:00\n12/3/2024 10:00\n13/3/2024 10:00\n", Options{}, "0s all 1, 24h0m0s all 1, 48h0m0s all 1"},
		"order plays no part":  {"t\n3/4/2024 10:00\n3/4/2024 10:01\n", Options{}, "0s all 1, 1m0s all 1"},
		"one of two times":     {"a,b\n2024-03-14 10:00,2024-03-14 12:00\n2024-03-14 10:01,2024-03-14 12:05\n", Options{Time: "B"}, "0s all 1, 5m0s all 1"},
		"plus in a name":       {"time_s,a+b,a,b\n0,1,2,3\n", Options{Cost: "a+b"}, "0s all 1"},
		"keys are exact":       {"time_s,k\n0,007\n0,7\n0,Ann\n0,e\u0301\n", Options{Key: "k"}, "0s 007 1, 0s 7 1, 0s Ann 1, 0s é 1"},
		"TSV with quotes":      {"time_s\tnote\tk\n0\t\"a\" b\tann\n1\t\t\"bob\"\n", Options{Key: "k"}, "0s ann 1, 1s bob 1"},
		"log":                  {logLine, Options{}, "0s 192.0.2.1 1"},
		"log columns":          {logLine, Options{Key: "method+path+agent", Cost: "bytes"}, `0s GET /a curl \"8\" 12`},
		"log without a size":   {swap(logLine, " 12 ", " - "), Options{Cost: "bytes"}, "0s 192.0.2.1 0"},
		"log cut short":        {logLine[:55], Options{}, "0s 192.0.2.1 1"},
		"log of virtual hosts": {"example.org:443 " + logLine, Options{}, "0s 192.0.2.1 1"},
		"log through syslog":   {"Mar 14 10:00:00 web nginx: " + logLine, Options{}, "0s 192.0.2.1 1"},
		"log behind proxies":   {"2001:db8::1, " + logLine, Options{}, "0s 2001:db8::1 1"},
		"log with ports":       {swap(logLine, ".1 - -", ".1:5123\u00a0-\u00a0-"), Options{}, "0s 192.0.2.1 1"},
		"log lines in a table": {"time_s\tk\tmessage\n0\tann\t" + logLine, Options{Key: "k"}, "0s ann 1"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := mustRead(t, c.text, c.opts)
			if got := summary(tr); got != c.want || tr.Skipped != 0 {
				t.Errorf("got %s, skipping %v; want %s", got, tr.Problems, c.want)
			}
		})
	}
}

func TestDateSpellings(t *testing.T) {
	want := time.Date(2024, time.March, 14, 0, 5, 6, 0, time.UTC)
	for _, text := range []string{
		"2024-03-14T00:05:06Z", "2024-03-14t00:05:06z", "2024-03-14 00:05:06.0000000", "2024-03-14 00:05:06,000",
		"2024-03-14 01:05:06.000+01", "2024-03-13 19:05:06.000 -05:00", "2024-03-14T05:35:06+0530", "20240314T000506Z",
		"2024-03-14 01:05:06 +0100 CET", "2024-03-14 00:05:06 UTC", "2024/3/14 0:05:06", "14.03.2024 00:05:06",
		"14-03-2024  00:05:06", "3/14/24 12:05:06 am", "3/14/2024, 12:05:06\u202fAM", "14 Mar 2024 00:05:06",
		"14-MAR-24 00:05:06", "March 14, 2024 at 12:05:06 AM", "Mar 14, 2024 @ 00:05:06.000",
		"Thu, 14 Mar 2024 00:05:06 GMT", "14/Mar/2024:02:05:06 +0200", "14/Mar/2024:00:05:06",
	} {
		t.Run(text, func(t *testing.T) {
			if got := mustRead(t, "when;n\n"+text+";1\n", Options{}).Start; !got.Equal(want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestStartIsZeroUnlessTheFileTells(t *testing.T) {
	for _, text := range []string{"time_s\n5\n", "t\n10:00:00\n", "t\n3/4/2024 10:00\n", "t\n2024-03-14 10:00 PST\n"} {
		if got := mustRead(t, text, Options{}).Start; !got.IsZero() {
			t.Errorf("%q starts at %v", text, got)
		}
	}
}

func TestTraceSaysHowItWasRead(t *testing.T) {
	tr := mustRead(t, "Timestamp|API Key|A|B\n1710410400000|k|1|2\n", Options{Key: "api-key", Cost: "a+4"})
	if want := (Columns{Time: "Timestamp", Key: "API Key", Cost: "A+B"}); tr.Columns != want || tr.Format != Bars || tr.TimeUnit != time.Millisecond {
		t.Errorf("got %v of a %s in units of %v", tr.Columns, tr.Format, tr.TimeUnit)
	}
}

func TestTiesKeepTheFilesOrder(t *testing.T) {
	var text strings.Builder
	for i := range 500 {
		fmt.Fprintf(&text, "%d,%d\n", i*7%5, i)
	}
	got := mustRead(t, "time_s,n\n"+text.String(), Options{Cost: "n"}).Requests
	for i, r := range got[1:] {
		if before := got[i]; r.At < before.At || r.At == before.At && r.Cost < before.Cost {
			t.Fatalf("%v comes after %v", r, before)
		}
	}
}

func TestAnUnreadableRowCostsOnlyItself(t *testing.T) {
	for bad, reason := range map[string]string{
		"Total,,1212,31":                            `"Total" is not a time`,
		",,1212,31":                                 `no value for "time"`,
		"UTC,,tokens,tokens":                        `"UTC" is not a time`,
		"2024-03-14 junk,ann,1,1":                   "is not a time",
		"2024-02-30 10:00:00,ann,1,1":               "is not a time",
		"9999-12-31 23:59:59,ann,1,1":               "out of range",
		"2024-03-14 10:00:00,,1,1":                  `no value for "client"`,
		"2024-03-14 10:00:00,eve,1":                 `no value for "tokens_out"`,
		"2024-03-14 10:00:00,eve,1,200,1":           "5 cells for 4 columns",
		"2024-03-14 10:00:00,eve,NaN,1":             `"NaN" is not a number`,
		"2024-03-14 10:00:00,eve,1.5,1":             "whole numbers",
		"2024-03-14 10:00:00,eve,-1,5":              "whole numbers",
		"2024-03-14 10:00:00,eve,100000000000,1":    "whole numbers",
		"2024-03-14 10:00:00,eve,1e99,1":            "out of range",
		`2024-03-14 10:00:00,"eve,1,1`:              "quoted cell",
		"2024-03-14 10:00:00,eve,\x1b[31mbad,1":     `"\x1b[31mbad"`,
		strings.Repeat("x", 1000) + ",eve,1,1":      `xx…"`,
		"2024-03-14 10:00:00,eve,\"two\nlines\",10": `"two\nlines"`,
	} {
		t.Run(reason, func(t *testing.T) {
			text := swap(header+"\n"+bad+"\n"+body, "bob", `"bob"`)
			tr := mustRead(t, text, Options{Key: "client", Cost: "tokens_in+tokens_out"})
			if got := summary(tr); got != cleanResult || len(tr.Keys) != 2 {
				t.Errorf("got %s with keys %q, want %s", got, tr.Keys, cleanResult)
			}
			if tr.Skipped != 1 || tr.Problems[0].Line != 3 || !strings.Contains(tr.Problems[0].Reason, reason) {
				t.Errorf("got %v, want line 3: %s", tr.Problems, reason)
			}
		})
	}
}

func TestSkippedRowsOfEveryFormat(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{logLine + "nginx: reloading\n" + logLine, "line 2: not an access log line"},
		{`{"time_s":1}` + "\r\n\r\n" + `{"time_s":2`, "line 3: not a JSON object"},
		{"ts\n1710410400\n0\n1710410401\n", `line 3: time "0" is not a Unix time`},
		{"t\n13/3/2024 10:00\n3/14/2024 10:00\n", `line 3: time "3/14/2024 10:00" is not in the order dmy`},
		{"t\n2024-03-10 01:59 PST\n2024-03-10 03:00 PDT\n", `line 3: time "2024-03-10 03:00 PDT" is in another zone`},
		{"2024-03-14 09:00:00,eve,1,1\n" + clean, "line 1: stands above the header"},
	} {
		if tr := mustRead(t, c.text, Options{}); tr.Skipped != 1 || !strings.HasPrefix(tr.Problems[0].String(), c.want) {
			t.Errorf("got %v, want %s", tr.Problems, c.want)
		}
	}
}

func TestAllSkippedRowsAreCountedAndTheFirstKept(t *testing.T) {
	tr := mustRead(t, header+strings.Repeat(body+"oops\n", 300), Options{})
	if len(tr.Requests) != 900 || tr.Skipped != 300 || len(tr.Problems) != maxProblems || tr.Problems[1].Line != 9 {
		t.Errorf("got %d requests and %d skipped rows: %v", len(tr.Requests), tr.Skipped, tr.Problems)
	}
}

func TestRefusalsNameTheCauseAndTheFix(t *testing.T) {
	zipped := gzipped(t, clean)
	for _, c := range []struct {
		text       string
		opts       Options
		cause, fix string
	}{
		{"start,end\n2024-03-14 10:00,2024-03-14 10:01\n", Options{}, `"start", "end"`, "--time"},
		{"id,latency\n1710410400,5\n", Options{}, "clearly the time", "--time"},
		{"timestamp\n0\n3000\n", Options{}, `"0" is unclear`, "--time-unit"},
		{"timestamp\n3000000000\n2000000000\n1500000000\n900000000\n0\n", Options{}, `"900000000" is unclear`, "--time-unit"},
		{"t\n04/03/2024 10:00\n05/03/2024 10:00\n", Options{}, `"04/03/2024 10:00"`, "--date-order"},
		{"time_s;n\n1;1.000\n", Options{Cost: "n"}, `line 2: cost "1.000"`, "--decimal"},
		{"time\n23:59:59\n00:00:01\n", Options{}, "midnight", "--time date+time"},
		{"time_s,k,k\n1,a,b\n", Options{Key: "k"}, "columns 2 and 3", "--key 2"},
		{clean, Options{Cost: "tokens_in+out"}, `--cost: no column "out"`, `"tokens_out"`},
		{clean, Options{Cost: "client"}, "no row can be read: line 2", `"ann" is not a number`},
		{clean, Options{TimeUnit: "weeks"}, `--time-unit "weeks"`, "ms"},
		{clean, Options{DateOrder: "ymd"}, `--date-order "ymd"`, "dmy"},
		{clean, Options{Decimal: "x"}, `--decimal "x"`, "comma"},
		{"[\n {\"ts\": 1}\n]", Options{}, "JSON document", "jq -c"},
		{"PK\x03\x04\x14\x00", Options{}, "not text", "CSV"},
		{strings.Repeat("1,", maxColumns+1), Options{}, "line 1: has more than 2000 cells", ""},
		{"", Options{}, "no requests", ""},
		{header, Options{}, "no requests", ""},
		{zipped[:len(zipped)-4], Options{}, "cannot read", "unexpected EOF"},
		{clean + strings.Repeat("x", MaxLineBytes+1), Options{}, "line 5 is longer than 1048576 bytes", ""},
	} {
		t.Run(c.cause, func(t *testing.T) {
			_, err := Read(strings.NewReader(c.text), c.opts)
			if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), c.fix) {
				t.Errorf("got %v, want an error with %s and %s", err, c.cause, c.fix)
			}
		})
	}
}

func TestLimitsApplyToTheDecompressedText(t *testing.T) {
	size := int64(len(clean))
	for bounds, want := range map[limits]string{
		{lines: 3, bytes: size, text: 99}:     "<nil>",
		{lines: 2, bytes: size, text: 99}:     "more than 2 lines",
		{lines: 3, bytes: size, text: 9}:      "take more than 9 B",
		{lines: 3, bytes: size - 1, text: 99}: fmt.Sprintf("more than %d bytes", size-1),
	} {
		if _, err := read([]File{{Content: strings.NewReader(gzipped(t, clean))}}, Options{}, bounds); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v, want %s", bounds, err, want)
		}
	}
}

func TestLongTextIsNotSearchedAsAName(t *testing.T) {
	long := strings.Repeat("a", maxNameBytes)
	for _, text := range []string{long + " time_s,n\n1,2\n", `{"n":2,"k":"x","a` + long + `":{"time_s":1}}`} {
		if _, err := Read(strings.NewReader(text), Options{}); !strings.Contains(fmt.Sprint(err), "clearly the time") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAFailedReadIsNotAShortTrace(t *testing.T) {
	r := io.MultiReader(strings.NewReader(clean), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := Read(r, Options{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestPublicTraces(t *testing.T) {
	for file, c := range map[string]struct {
		opts           Options
		requests, keys int
		cost           int64
	}{
		"apache-combined.log":         {Options{}, 10_000, 1753, 10_000},
		"azure-llm-conv.csv":          {Options{Cost: "ContextTokens+GeneratedTokens"}, 19_366, 1, 26_450_535},
		"mooncake-conversation.jsonl": {Options{Cost: "input_length+output_length", TimeUnit: "ms"}, 12_031, 1, 148_915_871},
	} {
		t.Run(file, func(t *testing.T) {
			data, err := fs.ReadFile(os.DirFS("../../../../../shared/traces"), file)
			if errors.Is(err, fs.ErrNotExist) {
				t.Skip("the public traces are not beside the repository")
			}
			if err != nil {
				t.Fatal(err)
			}
			tr := mustRead(t, string(data), c.opts)
			var cost int64
			for _, r := range tr.Requests {
				cost += r.Cost
			}
			if len(tr.Requests) != c.requests || len(tr.Keys) != c.keys || cost != c.cost || tr.Skipped != 0 {
				t.Errorf("got %d requests, %d keys and cost %d, skipping %v; want %+v", len(tr.Requests), len(tr.Keys), cost, tr.Problems, c)
			}
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range spellings(f) {
		f.Add(text, "client", "tokens_in+tokens_out", "")
	}
	f.Add(logLine, "", "bytes", "")
	f.Add("t;n\n-4e9;1\n4,5e9;2\n", "", "2", "s")
	f.Add("t\n3/4/24 1:00 PM\n3/13/24 2:00\n", "1", "", "")
	f.Fuzz(func(t *testing.T, text, key, cost, unit string) {
		tr, err := read([]File{{Content: strings.NewReader(text)}}, Options{Key: key, Cost: cost, TimeUnit: unit}, limits{lines: 1000, bytes: 1 << 16, text: 1 << 16})
		if err != nil {
			return
		}
		if tr.Requests[0].At != 0 || len(tr.Problems) != min(tr.Skipped, maxProblems) {
			t.Fatalf("got %+v", tr)
		}
		used := make([]bool, len(tr.Keys))
		for i, r := range tr.Requests {
			if r.At < tr.Requests[max(i-1, 0)].At || r.Cost < 0 || r.Cost > MaxCost {
				t.Fatalf("request %d of %v", i, tr.Requests)
			}
			used[r.Key] = true
		}
		if slices.Contains(used, false) {
			t.Fatalf("keys %q for requests %v", tr.Keys, tr.Requests)
		}
	})
}
