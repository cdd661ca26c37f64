package trace

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func zstded(tb testing.TB, text string) string {
	tb.Helper()
	w, err := zstd.NewWriter(nil)
	if err != nil {
		tb.Fatal(err)
	}
	return string(w.EncodeAll([]byte(text), nil))
}

func tarred(tb testing.TB, format tar.Format, text string) string {
	tb.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	headerErr := w.WriteHeader(&tar.Header{Name: "access.log", Size: int64(len(text)), Format: format})
	_, err := io.WriteString(w, text)
	if err := errors.Join(headerErr, err, w.Close()); err != nil {
		tb.Fatal(err)
	}
	return buf.String()
}

// filesOf names its files a, b, c and so on.
func filesOf(contents ...string) (files []File) {
	for i, content := range contents {
		files = append(files, File{Name: string(rune('a' + i)), Content: strings.NewReader(content)})
	}
	return files
}

func mustReadFiles(t *testing.T, opts Options, contents ...string) *Trace {
	t.Helper()
	tr, err := ReadFiles(filesOf(contents...), opts)
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func TestRotatedFilesReadAsTheWholeLog(t *testing.T) {
	for name, want := range sampleLogs {
		all := slices.Collect(strings.Lines(sampleLog(t, name)))
		head, rows := strings.Join(all[:len(all)-6], ""), all[len(all)-6:]
		cut := func(from int) string { return head + strings.TrimSpace(rows[from]+rows[from+1]) }
		hole := strings.Repeat("\x00", 2*MaxLineBytes)
		tr := mustReadFiles(t, Options{Want: everyField}, "", hole+cut(4), gzipped(t, cut(2)), gzipped(t, ""), zstded(t, cut(0)))
		if summary(tr) != sampleTraffic || fields(tr) != want || tr.Skipped != 0 || tr.Warnings != nil {
			t.Errorf("%s: got %s and %s, skipping %v, with warnings %q", name, summary(tr), fields(tr), tr.Problems, tr.Warnings)
		}
	}
}

func TestEachFileHasItsOwnColumnsAndSpelling(t *testing.T) {
	for want, files := range map[string][]string{
		"0s ann 1, 1.5s bob 2":    {"time_s,k,n\n0.5,ann,1", "time_s,k,n\n", "n;k;time_s\n2,0;bob;2,0"},
		"0s ann 1, 1s bob 2":      {"ts,k,n\n1773482400,ann,1", `{"ts":"2026-03-14T10:00:01Z","k":"bob","n":2}`},
		"0s ann 1, 24h0m0s bob 2": {"t,k,n\n03/12/2024 10:00,ann,1", "t,k,n\n03/13/2024 10:00,bob,2"},
	} {
		if got := summary(mustReadFiles(t, Options{Key: "k", Cost: "n"}, files...)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTiesDoNotDependOnTheOrderOfFiles(t *testing.T) {
	const older, newer, want = "time_s,k\n0,a\n1,b", "time_s,k\n1,c\n2,d", "0s a 1, 1s b 1, 1s c 1, 2s d 1"
	for _, files := range [][]string{{older, newer}, {newer, older}} {
		if got := summary(mustReadFiles(t, Options{Key: "k"}, files...)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAFieldThatOnlySomeFilesHaveStaysWithItsRequests(t *testing.T) {
	tr := mustReadFiles(t, Options{Want: []Field{Path, Latency}}, "time_s\n0", "time_s,path,latency_ms\n1,/a,7\noops", "time_s\n2")
	var got []string
	for _, r := range tr.Requests {
		got = append(got, tr.Values(Path).Of(r)+" "+tr.Latency(r).String())
	}
	if !slices.Equal(got, []string{" 0s", "/a 7ms", " 0s"}) || fmt.Sprint(tr.Warnings) != "[b: the file is CSV with path, latency, but a is CSV]" {
		t.Errorf("got %q, with warnings %q", got, tr.Warnings)
	}
	if !strings.HasPrefix(tr.Problems[0].String(), "b, line 3: ") {
		t.Errorf("got %v", tr.Problems)
	}
}

func TestRefusalsOfFilesNameTheFile(t *testing.T) {
	packed := zstded(t, logLine)
	for _, c := range []struct {
		files []string
		want  string
	}{
		{[]string{gzipped(t, tarred(t, tar.FormatGNU, logLine+logLine))}, "a: the file is not text, but a tar archive"},
		{[]string{logLine, zstded(t, tarred(t, tar.FormatPAX, logLine))}, "b: the file is not text, but a tar archive"},
		{[]string{tarred(t, tar.FormatUSTAR, logLine)}, "tar -xf"},
		{[]string{"\xfd7zXZ\x00\x00\x04"}, "compressed with xz"},
		{[]string{logLine, packed[:len(packed)-5]}, "b: cannot read the file"},
		{[]string{"", "\n"}, "no requests"},
		{[]string{logLine, "[error] 7#7: connect() failed"}, "b: the format of line 1"},
		{[]string{logLine, "time_s\n1"}, "b: its times count from an unknown moment, and those of a from a real date"},
		{[]string{"time\n10:00:00", "time\n10:00:01"}, "b: its times have no date"},
		{[]string{logLine, clean}, "b: only one of this file and a names its clients"},
		{[]string{"t\n04/03/2024 10:00", "t\n05/03/2024 10:00"}, "--date-order"},
	} {
		if _, err := ReadFiles(filesOf(c.files...), Options{}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestLimitsApplyToAllFilesTogether(t *testing.T) {
	size := int64(2 * len(clean))
	for bounds, want := range map[limits]string{
		{lines: 6, bytes: size, text: 99}:     "<nil>",
		{lines: 5, bytes: size, text: 99}:     "more than 5 lines",
		{lines: 6, bytes: size - 1, text: 99}: fmt.Sprintf("more than %d bytes", size-1),
	} {
		if _, err := read(filesOf(clean, zstded(t, clean)), Options{}, bounds); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v, want %s", bounds, err, want)
		}
	}
}

func TestARequestStartsItsLatencyBeforeAStampOfItsEnd(t *testing.T) {
	const table = "%s,latency_ms\n2026-03-14 10:00:00,7"
	stamp := time.Date(2026, 3, 14, 10, 0, 0, 0, time.UTC)
	check := func(name, text string, opts Options, want time.Duration) {
		t.Helper()
		for _, opts.Want = range [][]Field{nil, everyField} {
			if got := mustRead(t, text, opts).Start.Sub(stamp); got != want {
				t.Errorf("%s: the request starts at %v, want %v", name, got, want)
			}
		}
	}
	const ms = time.Millisecond
	for name, want := range map[string]time.Duration{
		"ingress-nginx": -7 * ms, "nginx JSON": -7 * ms, "NLB": -7 * ms, "CloudFront": -7 * ms, "Caddy's console": -7 * ms,
		"ELB": 100 * ms, "Traefik": 0, "Traefik JSON": 0, "Istio": 0, "HAProxy TCP": 0, "combined": 0,
	} {
		check(name, otherLogs[name].text, Options{}, want)
	}
	for name, want := range map[string]time.Duration{"alb.log": -10 * ms, "iis-w3c.log": -10 * ms, "caddy-header-key.jsonl": 490 * ms, "haproxy-stdout.log": 0} {
		check(name, sampleLog(t, name), Options{}, want)
	}
	check("ALB's own start", swap(otherLogs["ALB without a target"].text, "-1 -1 -1", "0 0.1 0"), Options{Time: "request_created"}, 0)
	check("a table", fmt.Sprintf(table, "time"), Options{}, 0)
	check("a table of ends", fmt.Sprintf(table, "finished_at"), Options{}, -7*ms)
	check("--time-at end", fmt.Sprintf(table, "time"), Options{TimeAt: "end"}, -7*ms)
	check("--time-at start", sampleLog(t, "alb.log"), Options{TimeAt: "start"}, 0)
}

func TestALatencyThatIsNotWantedCostsNoRequest(t *testing.T) {
	tr := mustRead(t, "end_time_s,latency_s\n5,2\n4,n/a", Options{})
	if got := summary(tr); got != "0s all 1, 1s all 1" || !strings.Contains(fmt.Sprint(tr.Warnings), `line 3: latency "n/a"`) {
		t.Errorf("got %s, with warnings %q", got, tr.Warnings)
	}
}

func TestLatenciesMayCarryTheirUnit(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"250.5 ms": 250500 * time.Microsecond, "250,5\u00a0ms": 250500 * time.Microsecond, "12 msecs": 12 * time.Millisecond,
		"0.012s": 12 * time.Millisecond, "2 Seconds": 2 * time.Second, "7 µs": 7 * time.Microsecond, "1m30s": 90 * time.Second,
	} {
		for _, column := range []string{"latency", "latency_ms"} {
			tr := mustRead(t, "time_s;"+column+"\n0;"+text, Options{Want: []Field{Latency}})
			if got := tr.Latency(tr.Requests[0]); got != want {
				t.Errorf("%s of %s: got %v, want %v", column, text, got, want)
			}
		}
	}
}
