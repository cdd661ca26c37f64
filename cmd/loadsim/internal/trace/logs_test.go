package trace

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var everyField = []Field{Client, Method, Host, Path, Query, Status, Latency, Header("User-Agent"), Header("X-Api-Key")}

// fields lists what a trace tells of its first request, with "!" for a field that it lacks.
func fields(tr *Trace) string {
	r := tr.Requests[0]
	found := []string{tr.Keys[r.Key]}
	for _, f := range everyField[1:] {
		switch {
		case !tr.Has(f):
			found = append(found, "!")
		case f == Latency:
			found = append(found, tr.Latency(r).String())
		default:
			found = append(found, tr.Values(f).Of(r))
		}
	}
	return strings.Join(found, "|")
}

// sampleLogs hold the same made-up traffic. They are mapped to their fields.
var sampleLogs = map[string]string{
	"alb.log":                 "192.0.2.1|GET|api.example.com|/v1/items||200|10ms|Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)|!",
	"caddy-header-key.jsonl":  "192.0.2.1|GET|!|/v1/items||200|10ms|!|key-1",
	"caddy-in-compose.log":    "192.0.2.1|GET|!|/v1/items||200|10ms|!|key-1",
	"envoy-default.log":       "192.0.2.1|GET|api.example.com|/v1/items||200|10ms|curl/8.5.0|!",
	"envoy-in-cri.log":        "192.0.2.1|GET|api.example.com|/v1/items||200|10ms|curl/8.5.0|!",
	"envoy-json.jsonl":        "192.0.2.1|GET|!|/v1/items||200|10ms|!|!",
	"haproxy-stdout.log":      "192.0.2.1|GET|!|/v1/items||200|10ms|!|!",
	"haproxy-syslog-name.log": "192.0.2.1|GET|!|/v1/items||200|10ms|!|!",
	"iis-w3c.log":             "192.0.2.1|GET|!|/v1/items||200|10ms|curl/8.5.0|!",
	"nginx-in-docker.jsonl":   "192.0.2.1|GET|!|/v1/items||200|!|curl/8.5.0|!",
}

const sampleTraffic = "0s 192.0.2.1 1, 1s 192.0.2.1 1, 2s 198.51.100.2 1, 5s 192.0.2.1 1, 7s 203.0.113.3 1, 10s 198.51.100.2 1"

func sampleLog(tb testing.TB, name string) string {
	tb.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

func prefixed(prefix string) func(string) string {
	return func(text string) string { return prefix + text }
}

func inField(name string) func(string) string {
	return func(text string) string {
		object, _ := json.Marshal(map[string]string{name: text + "\n", "time": "2026-03-14T11:00:00Z"})
		return string(object)
	}
}

var wrappings = map[string]func(string) string{
	"bare":                prefixed(""),
	"syslog":              prefixed("Mar  4 10:00:00 lb1 gateway[7]: "),
	"syslog by address":   prefixed("Mar 14 10:00:00 10.0.0.5 gateway: "),
	"syslog on the wire":  prefixed("<134>Mar 14 10:00:00 gateway[7]: "),
	"rsyslog":             prefixed("2026-03-14T11:00:00.123456+01:00 lb1 gateway[7]: "),
	"RFC 5424":            prefixed("<134>1 2026-03-14T11:00:00Z 10.0.0.5 gateway 7 - - "),
	"RFC 5424 with data":  prefixed(`<134>1 2026-03-14T11:00:00Z lb1 gateway 7 - [a b="c d"][e] `),
	"container runtime":   prefixed("2026-03-14T11:00:00.123456789Z stderr F "),
	"Compose":             prefixed("edge_gateway-1  | "),
	"Compose in colour":   prefixed("\x1b[36mgateway-1  | \x1b[0m"),
	"Compose with times":  prefixed("gateway-1  | 2026-03-14T11:00:00.123456789Z "),
	"kubectl with a name": prefixed("[pod/gateway-0/envoy] "),
	"Docker":              inField("log"),
	"journal":             inField("MESSAGE"),
	"cut by the container": func(text string) string {
		return "2026-03-14T11:00:00Z stdout P " + text[:9] + "\n2026-03-14T11:00:00Z stdout F " + text[9:]
	},
}

func wrap(text string, wrapping func(string) string) string {
	var wrapped strings.Builder
	for l := range strings.Lines(text) {
		wrapped.WriteString(wrapping(strings.TrimSuffix(l, "\n")) + "\n")
	}
	return wrapped.String()
}

func TestAnyLogReadsAlikeInAnyWrapper(t *testing.T) {
	for name, want := range sampleLogs {
		for wrapper, wrapping := range wrappings {
			t.Run(name+" in "+wrapper, func(t *testing.T) {
				tr := mustRead(t, wrap(sampleLog(t, name), wrapping), Options{Want: everyField})
				if got := summary(tr); got != sampleTraffic || tr.Skipped != 0 || tr.Warnings != nil {
					t.Errorf("got %s, skipping %v, with warnings %q", got, tr.Problems, tr.Warnings)
				}
				if got := fields(tr); got != want || tr.Start.Sub(time.Date(2026, 3, 14, 10, 0, 0, 0, time.UTC)).Abs() >= time.Second {
					t.Errorf("got %s at %v, want %s", got, tr.Start, want)
				}
			})
		}
	}
}

const (
	combinedLine = `192.0.2.1 - - [14/Mar/2026:10:00:00 +0000] "GET /a?b=c HTTP/1.1" 200 12 "-" "curl"`
	envoyLine    = `[2026-03-14T10:00:00.000Z] "GET /a HTTP/2" 429 RL 0 5 7 - "%s" "curl" "id" "example.com" "-"` + "\n"
)

var otherLogs = map[string]struct{ text, want string }{
	"combined":      {combinedLine, "192.0.2.1|GET|!|/a|b=c|200|!|curl|!"},
	"virtual hosts": {"example.com:443 " + combinedLine, "192.0.2.1|GET|example.com:443|/a|b=c|200|!|curl|!"},
	"Traefik":       {combinedLine + ` 41 "api@docker" "http://10.0.0.2:80" 7ms`, "192.0.2.1|GET|!|/a|b=c|200|7ms|curl|!"},
	"ingress-nginx": {combinedLine + ` 90 0.007 [default-api-80] [] 10.0.0.2:80 12 0.006 200 abc`, "192.0.2.1|GET|!|/a|b=c|200|7ms|curl|!"},
	"Istio": {
		`[2026-03-14T10:00:00.000Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 7 6 "-" "curl" "id" "example.com" "10.0.0.2:80" outbound|80||api 10.0.0.1:4 10.0.0.1:80 [2001:DB8::1]:5123 - default`,
		"2001:db8::1|GET|example.com|/a||200|7ms|curl|!",
	},
	"HAProxy over IPv6 and HTTP/2": {
		`2001:db8::1:5123 [14/Mar/2026:10:00:00.000] web~ app/<NOSRV> 0/-1/-1/-1/+7 503 +12 - - SC-- 1/1/0/0/0 0/0 {a b|c} {d} "GET https://example.com/a?b HTTP/2.0" 0/0/0/0/0 example.com/TLSv1.3/X`,
		"2001:db8::1|GET|example.com|/a|b|503|7ms|!|!",
	},
	"HAProxy TCP": {`::ffff:192.0.2.1:5123 [14/Mar/2026:10:00:00.000] db db/s1 0/0/7 212 -- 1/1/0/0/0 0/0`, "192.0.2.1|!|!|!|!|!|7ms|!|!"},
	"ALB without a target": {
		`h2 2026-03-14T10:00:00.1Z app/a/1 2001:db8::1:5123 - -1 -1 -1 503 - 34 366 "GET https://example.com:443/a?b HTTP/2.0" "curl" - - arn "Root=1" "example.com" "arn" 0 2026-03-14T10:00:00.0Z "forward" "-" "-"`,
		"2001:db8::1|GET|example.com|/a|b|503|0s|curl|!",
	},
	"ELB": {
		`2026-03-14T10:00:00.1Z lb 192.0.2.1:5123 10.0.0.1:80 0.001 0.005 0.001 200 200 0 29 "GET http://example.com:80/ HTTP/1.1" "curl" - -`,
		"192.0.2.1|GET|example.com|/||200|7ms|curl|!",
	},
	"NLB": {`tls 2.0 2026-03-14T10:00:00 net/a/1 g3d4 192.0.2.1:5123 10.0.0.1:443 7 2 98 246 - arn`, "192.0.2.1|!|!|!|!|!|7ms|!|!"},
	"CloudFront": {
		"#Version: 1.0\n#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status cs(User-Agent) cs-uri-query x-host-header time-taken\n" +
			"2026-03-14\t10:00:00\t192.0.2.1\tGET\td1.example.net\t/a\t200\tMy%20App\tb=c\texample.com\t0.007",
		"192.0.2.1|GET|example.com|/a|b=c|200|7ms|My App|!",
	},
	"Traefik JSON": {
		`{"ClientAddr":"192.0.2.1:5123","ClientHost":"192.0.2.1","DownstreamStatus":200,"Duration":7000000,"RequestHost":"example.com","RequestMethod":"GET","RequestPath":"/a?b=c",` +
			`"StartLocal":"2026-03-14T11:00:00+01:00","StartUTC":"2026-03-14T10:00:00Z","request_X-Api-Key":"k","time":"2026-03-14T10:00:01Z"}`,
		"192.0.2.1|GET|example.com|/a|b=c|200|7ms|!|k",
	},
	"Caddy's console": {
		"2026/03/14 10:00:00.000\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t" +
			`{"request": {"remote_ip": "192.0.2.1", "method": "GET", "host": "example.com", "uri": "/a?b=c", "headers": {"X-Api-Key": ["k"]}}, "duration": 0.007, "status": 200}`,
		"192.0.2.1|GET|example.com|/a|b=c|200|7ms|!|k",
	},
	"a data frame": {"time_s,method,path,status\n0,get,/a,200.0", "all|GET|!|/a||200|!|!|!"},
	"nginx JSON": {
		`{"time_local":"14/Mar/2026:10:00:00 +0000","remote_addr":"192.0.2.1","request":"GET /a?b=c HTTP/1.1","status":"200","request_time":"0.007","http_user_agent":"curl","http_x_api_key":"k"}`,
		"192.0.2.1|GET|!|/a|b=c|200|7ms|curl|k",
	},
	"a table of URLs": {"time_s,Method,URL,latency_ms,X-API-Key\n0,GET,https://example.com/a?b=c,7,k", "all|GET|example.com|/a|b=c|!|7ms|!|k"},
}

func TestFieldsOfOtherLogs(t *testing.T) {
	for name, c := range otherLogs {
		tr := mustRead(t, c.text, Options{Want: everyField})
		if got := fields(tr); got != c.want || tr.Warnings != nil {
			t.Errorf("%s, as %s: got %s with warnings %q, want %s", name, tr.Format, got, tr.Warnings, c.want)
		}
	}
}

func TestKeysOfLogs(t *testing.T) {
	list := fmt.Sprintf(envoyLine, "192.0.2.1:5,10.0.0.1, 10.0.0.2")
	for name, c := range map[string]struct {
		text          string
		opts          Options
		keys, warning string
	}{
		"a named client":         {sampleLog(t, "envoy-json.jsonl"), Options{Key: "downstream_remote_address"}, "192.0.2.1 198.51.100.2 203.0.113.3", ""},
		"a header in an array":   {sampleLog(t, "caddy-header-key.jsonl"), Options{Key: "request.headers.X-Api-Key"}, "key-1 key-2 key-3", ""},
		"one key":                {sampleLog(t, "alb.log"), Options{Key: "all"}, "all", ""},
		"a server's port":        {sampleLog(t, "alb.log"), Options{Key: "target"}, "203.0.113.80:80", ""},
		"ports in a table":       {"time_s,peer\n0,192.0.2.1:1\n1,192.0.2.1:2\n2,[::1]:3", Options{Key: "peer"}, "192.0.2.1 ::1", ""},
		"a captured header":      {otherLogs["HAProxy over IPv6 and HTTP/2"].text, Options{Key: "capture2"}, "c", ""},
		"a field of the wrapper": {`{"time_s":1,"team":"a","message":` + fmt.Sprintf("%q}", combinedLine), Options{Key: "team"}, "a", ""},
		"a list":                 {list, Options{}, "192.0.2.1", "--forwarded last"},
		"the first of a list":    {list, Options{Forwarded: "first"}, "192.0.2.1", ""},
		"the last of a list":     {list, Options{Forwarded: "last"}, "10.0.0.2", ""},
		"two addresses":          {"10.0.0.5 " + combinedLine, Options{}, "10.0.0.5", "--forwarded last"},
		"behind a proxy":         {combinedLine + ` "203.0.113.9"`, Options{}, "192.0.2.1", "--client forwarded_for"},
		"the proxy's client":     {combinedLine + ` "203.0.113.9"`, Options{Fields: map[Field]string{Client: "forwarded_for"}}, "203.0.113.9", ""},
		"only one client":        {logLine + logLine, Options{}, "192.0.2.1", "may be a proxy"},
		"no address":             {"access.log:" + logLine, Options{}, "access.log:192.0.2.1", "is no address"},
		"addresses unused":       {"time_s,peer\n0,192.0.2.1", Options{}, "all", `"peer" holds addresses`},
	} {
		tr := mustRead(t, c.text, c.opts)
		keys, warnings := strings.Join(tr.Keys, " "), strings.Join(tr.Warnings, "\n")
		if keys != c.keys || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%s: got keys %s and warnings %q, want %s and %q", name, keys, warnings, c.keys, c.warning)
		}
	}
}

func TestOtherOutputIsSkipped(t *testing.T) {
	caddy, haproxy := sampleLog(t, "caddy-header-key.jsonl"), sampleLog(t, "haproxy-stdout.log")
	failure, _, _ := strings.Cut(swap(caddy, "log.access", "log.error"), "\n")
	for _, c := range []struct {
		text    string
		skipped int
	}{
		{strings.Repeat("[2026-03-14 09:59:00.000][1][info][main] starting\n", 400) + sampleLog(t, "envoy-default.log"), 400},
		{`{"level":"info","ts":1773482300.5,"msg":"serving"}` + "\n" + failure + "\n" + caddy, 2},
		{"192.0.2.9:5 [14/Mar/2026:10:00:00.000] web/1: SSL handshake failure\n" + haproxy, 1},
		{"Attaching to caddy-1\ndb-1     | ready\n" + sampleLog(t, "caddy-in-compose.log"), 2},
	} {
		if tr := mustRead(t, c.text, Options{}); summary(tr) != sampleTraffic || tr.Skipped != c.skipped {
			t.Errorf("got %s, skipping %d: %v", summary(tr), tr.Skipped, tr.Problems)
		}
	}
}

func TestW3CFieldsMayChange(t *testing.T) {
	text := "#Fields: date time c-ip\n2026-03-14 10:00:00 192.0.2.1\n#Fields: c-ip s-ip time date\n192.0.2.2 10.0.0.1 10:00:01 2026-03-14\n"
	if got := summary(mustRead(t, text, Options{})); got != "0s 192.0.2.1 1, 1s 192.0.2.2 1" {
		t.Errorf("got %s", got)
	}
}

func TestAHeaderMayFirstBeSentLate(t *testing.T) {
	caddy, key := sampleLog(t, "caddy-header-key.jsonl"), Header("x-team")
	tr := mustRead(t, strings.Repeat(caddy, searchLines/5)+swap(caddy, "X-Api-Key", "X-Team"), Options{Want: []Field{key}})
	if !tr.Has(key) || tr.Values(key).Of(tr.Requests[len(tr.Requests)-1]) != "key-2" {
		t.Error("the header was not read")
	}
}

func TestWeightedCosts(t *testing.T) {
	for cost, want := range map[string]int64{"in*3+out*15": 195, "3 * in + out": 97, "2*2+3": 67, "in*0.1": 3, "out*0.5+in*0": 4} {
		if got := mustRead(t, "time_s,in,out\n0,30,7\n", Options{Cost: cost}).Requests[0].Cost; got != want {
			t.Errorf("%s: got %d, want %d", cost, got, want)
		}
	}
}

func TestRefusalsOfLogsAndFields(t *testing.T) {
	const table = "time_s,in,out\n0,30,7\n"
	for _, c := range []struct {
		text string
		opts Options
		want string
	}{
		{fmt.Sprintf(envoyLine, "-"), Options{}, "--key all"},
		{swap(sampleLog(t, "caddy-header-key.jsonl"), "key-1", redacted, "key-2", redacted, "key-3", redacted), Options{Key: "request.headers.X-Api-Key"}, "the log hides"},
		{table, Options{Cost: "in*out"}, `cannot multiply by "out"`},
		{table, Options{Cost: "in*-1"}, `cannot multiply by "-1"`},
		{table, Options{Cost: "in*1,500"}, `cannot multiply by "1,500"`},
		{table, Options{Cost: "in*1e11"}, "add up to between"},
		{table, Options{Fields: map[Field]string{Path: "url"}}, `--path: no column "url"`},
		{table, Options{Want: everyField, Fields: map[Field]string{Latency: "out"}}, "--latency-unit"},
		{table, Options{Forwarded: "2"}, "want first or last"},
	} {
		if _, err := Read(strings.NewReader(c.text), c.opts); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestALargeFileIsRefusedBeforeItIsParsed(t *testing.T) {
	text := strings.Repeat(logLine, 20_000)
	for _, bounds := range []limits{{lines: 19_999, bytes: MaxBytes}, {lines: MaxLines, bytes: int64(len(text) - 1)}} {
		file := strings.NewReader(text)
		_, err := read([]File{{Content: file}}, Options{}, bounds)
		if !strings.Contains(fmt.Sprint(err), "the log h") || file.Len() < len(text)/2 {
			t.Errorf("got %v with %d of %d bytes left", err, file.Len(), len(text))
		}
	}
}

func FuzzLogs(f *testing.F) {
	for name := range sampleLogs {
		f.Add(sampleLog(f, name))
	}
	for _, c := range otherLogs {
		f.Add(c.text)
	}
	for _, wrapping := range wrappings {
		f.Add(wrapping(combinedLine))
	}
	f.Fuzz(func(t *testing.T, text string) {
		tr, err := read([]File{{Content: strings.NewReader(text)}}, Options{Want: everyField}, limits{lines: 1000, bytes: 1 << 16, text: 1 << 20})
		if err != nil {
			return
		}
		for _, r := range tr.Requests {
			if tr.Keys[r.Key] == "" || tr.Latency(r) < 0 || tr.Has(Path) && strings.Contains(tr.Values(Path).Of(r), "?") {
				t.Fatalf("request %v of %s", r, fields(tr))
			}
		}
	})
}

// FuzzShortcuts checks each fast path against the general one that it stands in for.
func FuzzShortcuts(f *testing.F) {
	f.Add("2026-03-14T10:00:01.25+01:00", "2026-03-14T10:00:59+01:00")
	f.Add("3/4/24:10:00", "3/4/24:10:07")
	f.Add("3/4/24 1:00:00 PM", "3/4/24 1:00:07.5 PM")
	f.Add(`"a,b",c,""`, "1773482400.123456789")
	f.Add(`"a""b",c`, "4611686018.5")
	f.Fuzz(func(t *testing.T, first, second string) {
		var m minute
		for _, text := range []string{first, second, first} {
			if got, want := m.parse(text).add(0), parseDate(text).add(0); got != want {
				t.Errorf("date %q: got %v, want %v", text, got, want)
			}
		}
		if got, _, ok := (&numbers{mark: point}).plain(second, 1e9); ok && len(second) <= maxNumberBytes {
			exact := point.read(second)
			if floor, _, _ := strings.Cut(exact.Mul(exact, point.read("1e9")).FloatString(9), "."); fmt.Sprint(got) != floor {
				t.Errorf("number %q: got %d, want %s", second, got, floor)
			}
		}
		csv := &table{format: TSV, separator: ','}
		if first != "" && !strings.ContainsAny(first, "\r\n") && csv.split(first, true) && len(csv.cells) <= maxColumns {
			if want, err := csv.unquote(first, false); err != nil || !slices.Equal(csv.cells, want) {
				t.Errorf("row %q: got %q, want %q, %v", first, csv.cells, want, err)
			}
		}
	})
}
