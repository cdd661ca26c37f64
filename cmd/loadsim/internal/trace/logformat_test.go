package trace

import (
	"fmt"
	"strings"
	"testing"
)

// describedLogs hold the same made-up traffic, in formats that are not built in.
var describedLogs = map[string]struct{ format, want string }{
	"apache-with-duration.log": {
		`$host $remote_addr $_ $_ [$time_local] ($duration_s s) "$request" $status $_ "$http_referer" "$http_user_agent"`,
		"192.0.2.10|GET|www.example.com|/||200|0s|demo/1.0|!",
	},
	"squid.log": {
		`$msec $duration_ms $remote_addr $_/$status $_ $request_method $request_uri`,
		"192.0.2.10|GET|www.example.com|/||200|120ms|!|!",
	},
	"uwsgi.log": {
		`[$_] $remote_addr ($_) {$_} [$time] $request_method $request_uri => generated $_ bytes in $duration_ms msecs ($_ $status)`,
		"192.0.2.10|GET|!|/v1/items||200|12ms|!|!",
	},
}

func TestADescribedLogReadsAlikeInAnyWrapper(t *testing.T) {
	for name, c := range describedLogs {
		for wrapper, wrapping := range wrappings {
			tr := mustRead(t, wrap(sampleLog(t, name), wrapping), Options{LogFormat: c.format, Want: everyField})
			if got := fields(tr); got != c.want || len(tr.Requests) != 6 || len(tr.Keys) != 3 || tr.Requests[5].At.Seconds() != 5 || tr.Warnings != nil {
				t.Errorf("%s in %s: got %s and %s, with warnings %q; want %s", name, wrapper, summary(tr), got, tr.Warnings, c.want)
			}
		}
	}
}

func TestVariablesEndWhereTheirValuesDo(t *testing.T) {
	const local, iso = "14/Mar/2026:11:00:00 +0100", "2026-03-14T10:00:00+00:00"
	for _, c := range []struct{ format, line, want string }{
		{`$remote_addr - $remote_user [$time_local] "$request" $status`, combinedLine, "192.0.2.1|GET|!|/a|b=c|200|!|!|!"},
		{`$time_local $remote_addr $request $status $http_user_agent`, local + ` 192.0.2.1 GET /a HTTP/1.1 200 My App`, "192.0.2.1|GET|!|/a||200|!|My App|!"},
		{`$time_iso8601 $remote_addr $request_method`, iso + ` 192.0.2.1 GET and more`, "192.0.2.1|GET|!|!|!|!|!|!|!"},
		{`$remote_addr:$remote_port ${msec} "$http_user_agent" key=$http_x_api_key`, `2001:db8::1:5123 1773482400.000 "a \" b" key=k`, `2001:db8::1|!|!|!|!|!|!|a \" b|k`},
		{`$time_iso8601\t$http_user_agent\t$args\t$remote_addr`, iso + "\tMy App\t\t192.0.2.1", "192.0.2.1|!|!|!||!|!|My App|!"},
		{`$time_iso8601|$remote_addr|$scheme://$host$uri$is_args$args|$status`, iso + `|192.0.2.1|https://example.com/a?b=c|200`, "192.0.2.1|!|example.com|/a|b=c|200|!|!|!"},
		{`$remote_addr $upstream_addr [$time_local] $status`, `192.0.2.1 10.0.0.1:80, 10.0.0.2:80 [` + local + `] 502`, "192.0.2.1|!|!|!|!|502|!|!|!"},
		{`[GIN] $date - $time | $status | $latency | $remote_addr | $method "$path"`, `[GIN] 2026/03/14 - 10:00:00 | 200 |   1.5ms |   192.0.2.1 | GET   "/a"`, "192.0.2.1|GET|!|/a||200|1.5ms|!|!"},
		{`$remote_addr $msec rt=$request_time`, `192.0.2.1 1773482402.500 rt=2.500`, "192.0.2.1|!|!|!|!|!|2.5s|!|!"},
	} {
		tr := mustRead(t, c.line, Options{LogFormat: c.format, Want: everyField})
		if got := fields(tr); got != c.want || tr.Start.Unix() != 1773482400 || tr.Warnings != nil {
			t.Errorf("%s: got %s at %v, with warnings %q; want %s", c.format, got, tr.Start, tr.Warnings, c.want)
		}
	}
}

func TestAnUnknownTextLogGetsTheAdviceToDescribeIt(t *testing.T) {
	logs := []string{
		"at this time the server starts\nGET /a from 192.0.2.1",
		"192.0.2.1 14-Mar-2026/10h00 GET /a Mozilla/5.0 (X11; Linux) (KHTML, like Gecko)",
	}
	for name := range describedLogs {
		logs = append(logs, sampleLog(t, name))
	}
	for _, text := range logs {
		for _, opts := range []Options{{}, {Key: "client"}} {
			_, err := Read(strings.NewReader(text), opts)
			if got := fmt.Sprint(err); !strings.Contains(got, "--log-format") || strings.Contains(got, "CSV") || strings.Contains(got, "--time") {
				t.Errorf("%.40s: got %v", text, err)
			}
		}
	}
}

func TestDoubtfulReadingsOfTextLogsGetAWarning(t *testing.T) {
	for _, c := range []struct{ format, text, want string }{
		{"", "2026-03-14 10:00:00,123 INFO 192.0.2.1 GET /a", "--log-format"},
		{"$msec $request_time $remote_addr", sampleLog(t, "squid.log"), "--latency-unit"},
	} {
		if got := fmt.Sprint(mustRead(t, c.text, Options{LogFormat: c.format}).Warnings); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestRefusalsOfDescribedLogs(t *testing.T) {
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{LogFormat: `%h %l %u %t`}, "has no $variable"},
		{Options{LogFormat: ` [] "" `}, "single quotes"},
		{Options{LogFormat: `$a$b`}, "nothing stands between $a and $b"},
		{Options{LogFormat: `$remote_addr [$time_local]`}, `line 1: after $remote_addr it wants " [", but the line has " - - [14/Mar`},
		{Options{LogFormat: `$remote_addr - -`}, "call it $time_local"},
		{Options{LogFormat: `$time_local - - [$remote_addr]`}, `"192.0.2.1" is not a time`},
		{Options{LogFormat: strings.Repeat("$a ", maxLogFormatBytes)}, "longer than"},
		{Options{TimeAt: "end"}, "describe the lines with --log-format"},
		{Options{TimeAt: "middle"}, "want start or end"},
	} {
		if _, err := Read(strings.NewReader(combinedLine), c.opts); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func FuzzLogFormat(f *testing.F) {
	for name, c := range describedLogs {
		f.Add(c.format, sampleLog(f, name))
	}
	f.Fuzz(func(t *testing.T, format, text string) {
		tr, err := read(filesOf(text), Options{LogFormat: format, Want: everyField}, limits{lines: 1000, bytes: 1 << 16, text: 1 << 20})
		if err == nil && (len(tr.Requests) == 0 || tr.Requests[0].At != 0) {
			t.Fatalf("got %v", tr.Requests)
		}
	})
}
