package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/sim"
)

// maxSpan is the longest that a trace may take to play.
const maxSpan = 10 * maxDuration

type traceFlags struct {
	LogFormat string  `placeholder:"FORMAT" help:"The lines of a text log that is not recognised, in nginx's notation and in single quotes."`
	Time      string  `placeholder:"COLUMN" help:"The column of times, by name or number (default: the obvious one)."`
	Key       string  `placeholder:"COLUMN" help:"The column of keys; a+b joins two, and all is one key (default: a log's client, or else one key)."`
	Cost      string  `placeholder:"COLUMN" help:"The column of costs, or a weighted sum such as 'in*3+out*15' (default: each request costs 1)."`
	TimeAt    string  `placeholder:"start|end" help:"Whether a time is that of the request's start, or of its end, so that its latency is subtracted (default: as the format has it)."`
	TimeUnit  string  `placeholder:"UNIT" help:"The unit of numeric times: ns, us, ms, s, m, h or d."`
	DateOrder string  `placeholder:"dmy|mdy" help:"How to read a date such as 04/03/2024."`
	Decimal   string  `placeholder:"point|comma" help:"The decimal mark, in a number such as 1.000."`
	Speed     float64 `default:"1" placeholder:"N" help:"Play the traffic this many times as fast, against the same limit."`

	Client  string            `placeholder:"COLUMN" help:"The column of client addresses, where the format does not name it."`
	Method  string            `placeholder:"COLUMN" help:"The column of methods, likewise."`
	Host    string            `placeholder:"COLUMN" help:"The column of hosts."`
	Path    string            `placeholder:"COLUMN" help:"The column of paths or URLs."`
	Query   string            `placeholder:"COLUMN" help:"The column of query strings, if the paths are without them."`
	Status  string            `placeholder:"COLUMN" help:"The column of response statuses."`
	Latency string            `placeholder:"COLUMN" help:"The column that says how long each request lasted."`
	Header  map[string]string `placeholder:"NAME=COLUMN" mapsep:"none" help:"The column of a request header. May be repeated."`
	Source  map[string]string `placeholder:"SOURCE=COLUMN" mapsep:"none" help:"The column of a value that a rule reads, as in jwt:sub=user. May be repeated."`

	Forwarded   string `placeholder:"first|last" help:"Which address of a list, as in X-Forwarded-For, is the client."`
	LatencyUnit string `placeholder:"UNIT" help:"The unit of numeric latencies: ns, us, ms or s."`
}

var traceFlagNames = []string{
	"log-format", "time", "time-at", "key", "cost", "time-unit", "date-order", "decimal", "speed",
	"client", "method", "host", "path", "query", "status", "latency", "header", "source", "forwarded", "latency-unit",
}

func (f *traceFlags) options(want []trace.Field) trace.Options {
	fields := map[trace.Field]string{
		trace.Client: f.Client, trace.Method: f.Method, trace.Host: f.Host, trace.Path: f.Path,
		trace.Query: f.Query, trace.Status: f.Status, trace.Latency: f.Latency,
	}
	for name, column := range f.Header {
		fields[trace.Header(name)] = column
	}
	return trace.Options{
		Time: f.Time, Key: f.Key, Cost: f.Cost, TimeUnit: f.TimeUnit, DateOrder: f.DateOrder, Decimal: f.Decimal,
		LogFormat: f.LogFormat, TimeAt: f.TimeAt, Forwarded: f.Forwarded, LatencyUnit: f.LatencyUnit, Want: want, Fields: fields,
	}
}

// open reads the files of a log, with the wanted fields, and tells the user how it was read.
func (f *traceFlags) open(sh *shell, paths []string, want ...trace.Field) (*report.Source, error) {
	if err := within("speed", f.Speed, 0.001, 1e9); err != nil {
		return nil, err
	}
	source, err := f.read(sh, paths, want)
	if err != nil {
		return nil, err
	}
	source.WriteAccount(sh.log)
	for _, warning := range source.Warnings {
		fmt.Fprintln(sh.log, "Warning:", warning)
	}
	span := source.Requests[len(source.Requests)-1].At
	if float64(span)/f.Speed >= float64(maxSpan) {
		return nil, fmt.Errorf("%s spans %.0f days at --speed %v: want under ten years; look for a stray time, or check --time-unit",
			source.Name, span.Hours()/24/f.Speed, f.Speed)
	}
	return source, nil
}

// load makes a log a Config's traffic.
func (f *traceFlags) load(sh *shell, paths []string, c *sim.Config, want ...trace.Field) (*report.Source, error) {
	source, err := f.open(sh, paths, want...)
	if err != nil {
		return nil, err
	}
	played := recording{source.Trace, f.Speed}
	c.Traffic.Recording, c.Traffic.Duration = played, played.Request(played.Len()-1).At+time.Microsecond
	if year := source.Start.Year(); year > 1970 && year < 2200 {
		c.Start = source.Start // so that windows fall where they did
	}
	return source, nil
}

// A recording plays a trace without making a copy of it.
type recording struct {
	trace *trace.Trace
	speed float64
}

func (r recording) Len() int { return len(r.trace.Requests) }

func (r recording) Request(i int) sim.Request {
	row := r.trace.Requests[i]
	return sim.Request{
		At: time.Duration(float64(row.At) / r.speed), Key: r.trace.Keys[row.Key], Cost: row.Cost,
		Duration: time.Duration(float64(r.trace.Latency(row)) / r.speed),
	}
}

func (f *traceFlags) read(sh *shell, paths []string, want []trace.Field) (*report.Source, error) {
	if len(paths) == 0 {
		paths = []string{"-"}
	}
	if err := checkDistinct(paths); err != nil {
		return nil, err
	}
	files := make([]trace.File, len(paths))
	for i, path := range paths {
		if path == "-" {
			if isTerminal(sh.in) {
				return nil, errors.New("standard input is a terminal: name a trace's file, or pipe one in")
			}
			files[i] = trace.File{Name: "standard input", Content: sh.in}
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		files[i] = trace.File{Name: path, Content: file}
	}
	read, err := trace.ReadFiles(files, f.options(want))
	if err != nil {
		return nil, err
	}
	return report.NewSource(read, files[0].Name, len(files), f.Speed), nil
}

// checkDistinct refuses a file that is named twice, as patterns that overlap do, since
// its requests would count twice.
func checkDistinct(paths []string) error {
	infos := make([]os.FileInfo, len(paths)) // nil where there is no such file
	for i, path := range paths {
		infos[i], _ = os.Stat(path)
		for j, earlier := range paths[:i] {
			if path == earlier || os.SameFile(infos[i], infos[j]) {
				return fmt.Errorf("%s and %s are the same file: name it once", earlier, path)
			}
		}
	}
	return nil
}
