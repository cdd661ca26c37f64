package server_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

var exchanges = flag.Uint64("exchanges", 400, "how many exchanges to draw")

// A script is what the client and the upstream do in one exchange.
type script struct {
	path, protocol string
	upstream       string // "reads first", "answers first", "refuses" or "breaks off"
	hangUp         string // "", "in the request" or "in the response"
	expect         bool
	// waits says that the client sends its first piece, and then awaits the response's first byte.
	waits             bool
	request, response message
}

type message struct {
	size, pieces int
	pause        time.Duration
	sized        bool
	trailer      string // "", "announced" or "unannounced"
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func drawMessage(r *rand.Rand) message {
	m := message{
		size: 16 + r.IntN(pick(r, 10, 5<<10, 100<<10, 600<<10)), pieces: 2 + r.IntN(6),
		pause: pick(r, 0, 0, time.Millisecond, 5*time.Millisecond), sized: r.IntN(2) == 0,
	}
	if !m.sized {
		m.trailer = pick(r, "", "announced", "unannounced")
	}
	return m
}

func drawScript(seed uint64) script {
	r := rand.New(rand.NewPCG(seed, 0))
	s := script{
		path: pick(r, "/plain", "/queued", "/metered"), protocol: pick(r, "1.0", "1.1", "1.1", "2", "2"),
		upstream: pick(r, "reads first", "answers first", "answers first", "refuses", "breaks off"),
		expect:   r.IntN(4) == 0, request: drawMessage(r), response: drawMessage(r),
	}
	if s.upstream == "reads first" || s.upstream == "answers first" {
		s.hangUp = pick(r, "", "", "", "in the request", "in the response")
	}
	s.waits = s.upstream == "answers first" && r.IntN(2) == 0
	switch {
	case s.protocol == "1.0":
		s.request.sized, s.request.trailer, s.response.trailer, s.expect = true, "", "", false
	case s.protocol == "2" && s.request.trailer != "":
		s.request.trailer, s.request.sized = "announced", r.IntN(2) == 0
	}
	return s
}

func (m message) bytes() []byte {
	b := make([]byte, m.size)
	_, _ = rand.NewChaCha8([32]byte{byte(m.size)}).Read(b)
	return b
}

// write sends the pieces for as long as next allows, and reports whether it sent all.
func (m message) write(w io.Writer, next func(piece int) bool) bool {
	for i, piece := range slices.Collect(slices.Chunk(m.bytes(), m.size/m.pieces)) {
		if i > 0 && !next(i) {
			return false
		}
		if _, err := w.Write(piece); err != nil {
			return false
		}
		time.Sleep(m.pause)
	}
	return true
}

// verdict describes what a reader got, and what it took that for.
func (m message) verdict(got []byte, err error, trailer http.Header) string {
	switch {
	case !bytes.HasPrefix(m.bytes(), got):
		return "corrupt"
	case err != nil:
		return "cut"
	case len(got) < m.size:
		return "short"
	}
	return "whole" + trailer.Get("Checksum")
}

// A play is one run of a script.
type play struct {
	script
	arrived  chan struct{} // closed when the upstream has the request's header
	answered chan struct{} // closed when the client has the response's first byte, or never will
	received chan struct{} // closed when the upstream has set its verdict
	verdict  string
}

type flushing struct{ http.ResponseWriter }

func (w flushing) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	return n, cmp.Or(err, http.NewResponseController(w.ResponseWriter).Flush())
}

func (p *play) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	close(p.arrived)
	if p.upstream == "refuses" {
		close(p.received)
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusForbidden)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex()
	body := bufio.NewReader(r.Body)
	_, early := body.Peek(1) // sends any 100 Continue
	receive := sync.OnceValue(func() bool {
		got, err := io.ReadAll(body)
		err = cmp.Or(early, err)
		p.verdict = p.request.verdict(got, err, r.Trailer)
		close(p.received)
		return err == nil
	})
	defer receive()
	if p.upstream != "answers first" && !receive() {
		panic(http.ErrAbortHandler)
	}
	if p.response.sized {
		w.Header().Set("Content-Length", strconv.Itoa(p.response.size))
	}
	trailer := map[string]string{"announced": "Checksum", "unannounced": http.TrailerPrefix + "Checksum"}[p.response.trailer]
	if trailer == "Checksum" {
		w.Header().Set("Trailer", trailer)
	}
	whole := p.response.write(flushing{w}, func(int) bool {
		if receive() && p.hangUp == "in the response" {
			<-r.Context().Done() // so the hang-up has to reach the upstream
			return false
		}
		return receive() && p.upstream != "breaks off"
	})
	if !whole {
		panic(http.ErrAbortHandler)
	}
	if trailer != "" {
		w.Header().Set(trailer, ", with a trailer")
	}
}

// upload writes the request's body, and reports whether it wrote all.
func (p *play) upload(w io.Writer, hangUp func()) bool {
	return p.request.write(w, func(int) bool {
		if p.waits {
			<-p.answered
		}
		if p.hangUp == "in the request" {
			<-p.arrived
			hangUp()
		}
		return p.hangUp != "in the request"
	})
}

// askHTTP1 goes on reading when a write fails, as a careful client does.
func (p *play) askHTTP1(ctx context.Context, addr, target string) (*http.Response, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() }
	context.AfterFunc(ctx, hangUp)
	header := http.Header{"Host": {"example.test"}, "Transfer-Encoding": {"chunked"}}
	if p.request.sized {
		header = http.Header{"Host": {"example.test"}, "Content-Length": {strconv.Itoa(p.request.size)}}
	}
	if p.request.trailer == "announced" {
		header.Set("Trailer", "Checksum")
	}
	upload := sync.OnceFunc(func() { go p.uploadHTTP1(conn, hangUp) })
	if p.expect {
		header.Set("Expect", "100-continue")
	}
	fmt.Fprintf(conn, "POST %s HTTP/%s\r\n", target, p.protocol)
	_ = header.Write(conn)
	if fmt.Fprint(conn, "\r\n"); !p.expect {
		upload()
	}
	for in := bufio.NewReader(conn); ; upload() {
		if resp, err := http.ReadResponse(in, nil); err != nil || resp.StatusCode != http.StatusContinue {
			return resp, err
		}
	}
}

func (p *play) uploadHTTP1(conn net.Conn, hangUp func()) {
	switch {
	case p.request.sized:
		p.upload(conn, hangUp)
	case !p.upload(httputil.NewChunkedWriter(conn), hangUp):
	case p.request.trailer == "":
		fmt.Fprint(conn, "0\r\n\r\n")
	default:
		fmt.Fprint(conn, "0\r\nChecksum: , with a trailer\r\n\r\n")
	}
}

func (p *play) askHTTP2(ctx context.Context, addr, target string) (*http.Response, error) {
	transport := &http.Transport{Protocols: new(http.Protocols), ExpectContinueTimeout: time.Minute}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(ctx, "http", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	body, upload := io.Pipe()
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+target, body)
	if p.request.sized {
		r.ContentLength = int64(p.request.size)
	}
	if p.request.trailer != "" {
		r.Trailer = http.Header{"Checksum": {", with a trailer"}}
	}
	if p.expect {
		r.Header.Set("Expect", "100-continue")
	}
	go func() {
		defer upload.Close()
		p.upload(upload, func() { upload.CloseWithError(io.ErrUnexpectedEOF) })
	}()
	return conn.RoundTrip(r)
}

// ask returns the client's verdict.
func (p *play) ask(ctx context.Context, addr, target string) string {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	answered := sync.OnceFunc(func() { close(p.answered) })
	defer answered()
	ask := p.askHTTP1
	if p.protocol == "2" {
		ask = p.askHTTP2
	}
	resp, err := ask(ctx, addr, target)
	if err != nil {
		return "cut"
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return resp.Status
	}
	body := bufio.NewReader(resp.Body)
	_, err = body.Peek(1)
	if answered(); p.hangUp == "in the response" {
		select { // or the hang-up would race with the request's end
		case <-p.received:
		case <-ctx.Done():
		}
		hangUp()
		return "left"
	}
	got, rest := io.ReadAll(body)
	return p.response.verdict(got, cmp.Or(err, rest), resp.Trailer)
}

// A stage is an upstream that acts each play's part.
type stage struct{ plays sync.Map }

func (s *stage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, _ := s.plays.Load(r.URL.RawQuery)
	p.(*play).ServeHTTP(w, r)
}

// run returns what each side made of what it was sent.
func (s *stage) run(script script, addr, id string) (upstream, client string) {
	p := &play{script: script, arrived: make(chan struct{}), answered: make(chan struct{}), received: make(chan struct{})}
	s.plays.Store(id, p)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	client = p.ask(ctx, addr, p.path+"?"+id)
	select {
	case <-p.received:
		upstream = p.verdict
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return upstream, "stuck"
	}
	return upstream, client
}

func TestAnExchangeEndsThroughWeirAsItDoesDirectly(t *testing.T) {
	t.Parallel()
	const policy = `rules:
- {name: queued, match: {path: /queued}, limits: {rate: 50/s, burst: 1}, on_breach: delay, queue: {wait: 1m}}
- {name: metered, match: {path: /metered}, limits: 1M/s, cost: 1, settle_from: "response:usage", count: {except: 5xx}}`
	var s stage
	upstream := httptest.NewUnstartedServer(&s)
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetHTTP1(true)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Config.ErrorLog = log.New(io.Discard, "", 0)
	upstream.Start()
	t.Cleanup(upstream.Close)
	weir := serve(t, policy, "--upstream", upstream.URL, "--read-timeout", "1m")

	var clients errgroup.Group
	clients.SetLimit(16)
	for seed := range *exchanges {
		clients.Go(func() error {
			script := drawScript(seed)
			wantUpstream, wantClient := s.run(script, upstream.Listener.Addr().String(), fmt.Sprint("direct", seed))
			if wantClient == "short" { // to an HTTP/1.0 client, net/http itself passes a cut for the end
				wantClient = "cut"
			}
			gotUpstream, gotClient := s.run(script, weir.addr, fmt.Sprint("proxied", seed))
			if gotUpstream != wantUpstream || gotClient != wantClient || gotClient == "stuck" {
				t.Errorf("seed %d, %+v:\nthe upstream got %q and the client %q; directly, %q and %q", seed, script, gotUpstream, gotClient, wantUpstream, wantClient)
			}
			return nil
		})
	}
	check(t, clients.Wait())
	if log := weir.log(t); strings.Contains(log, "panic") {
		t.Errorf("the log:\n%s", log)
	}
}
