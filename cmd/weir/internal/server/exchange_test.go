package server_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

func TestPathAndQueryArriveByteForByte(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) }))
	defer upstream.Close()
	for _, base := range []string{"", "/base"} {
		c := serve(t, roomy, "--upstream", upstream.URL+base).dial(t)
		for _, target := range []string{
			"/s?ids=1;2;3&page=2", "/s?b=%zz&a=%&&=", "/s?", "/s?q=a+b%20c|é", "/a%2fb/%7Euser/%41", "//a/./../b/", "/a;v=1/b",
			"/a|b%2Fc", "/caf\xc3\xa9/{x}/\"", "/a\\b", "/a#b?c#d",
		} {
			if got := c.send(head("GET " + target)).answer(); got.body != base+target {
				t.Errorf("%s arrived as %s", base+target, got.body)
			}
		}
	}
}

func TestNoSpellingOfAQueryEvadesItsKey(t *testing.T) {
	t.Parallel()
	const policy = `rules: [{name: api, key: "query:key", on_missing_key: skip, limits: 1/day}]`
	c := proxyTo(t, mirror, policy).dial(t)
	c.send(head("GET /?ids=1;2&key=a")).expect(200, "")
	for query, want := range map[string]int{
		"key=a": 429, "k%65y=%61": 429, "x=%zz&key=a": 429, "x=1;key=a": 429, "key=a;x=1": 400, "key=b&x=1;key=a": 400, "key=a%": 400,
	} {
		if got := c.send(head("GET /?" + query)).answer(); got.status != want {
			t.Errorf("?%s got %d, want %d", query, got.status, want)
		}
	}
}

func TestAnHTTP2TargetWithASpaceIsRefused(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, mirror, roomy)
	for _, target := range []url.URL{{Opaque: "/login x"}, {Path: "/", RawQuery: "key=a x"}} {
		target.Scheme, target.Host = "http", s.addr
		resp, err := http2Client(t).Do(&http.Request{URL: &target})
		check(t, err)
		body, err := io.ReadAll(resp.Body)
		check(t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), "%20") {
			t.Errorf("%s got %d %s", target.RequestURI(), resp.StatusCode, body)
		}
	}
}

func TestQueuedPostsThatHangUpAreNeitherChargedNorExecuted(t *testing.T) {
	t.Parallel()
	const policy = "rules: [{name: api, limits: 1/hour, on_breach: delay, queue: {wait: 3h, depth: 1}}]"
	var executed atomic.Int32
	s := proxyTo(t, func(http.ResponseWriter, *http.Request) { executed.Add(1) }, policy)
	s.dial(t).send(head("GET /")).expect(200, "")
	for _, request := range []string{
		head("POST /", "Content-Length: 2") + "{}",
		head("POST /", "Content-Length: 100000") + strings.Repeat("x", 100000),
		head("POST /", "Transfer-Encoding: chunked") + "2\r\n{}\r\n0\r\n\r\n",
		head("POST /", "Content-Length: 9") + "half",
	} {
		// The answer shows that the request left the queue. If it kept its place, the next would get 429.
		c := s.dial(t).send(request)
		check(t, c.Conn.(*net.TCPConn).CloseWrite())
		c.expect(503, "")
	}
	if n := executed.Load(); n != 1 {
		t.Errorf("the upstream executed %d requests, want 1", n)
	}
}

func TestAQueuedPostArrivesWhole(t *testing.T) {
	t.Parallel()
	c := proxyTo(t, mirror, "rules: [{name: api, limits: 1/100ms, on_breach: delay}]").dial(t)
	for _, size := range []int{1, 5, 200 << 10, 400 << 10} {
		body := "<" + strings.Repeat("x", size) + ">"
		chunked := head("POST /", "Transfer-Encoding: chunked") + fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body)
		for _, request := range []string{head("POST /", fmt.Sprint("Content-Length: ", len(body))) + body, chunked} {
			if got := c.send(request).answer(); !strings.HasSuffix(got.body, " "+body) {
				t.Errorf("a body of %d bytes got %d %.80q", len(body), got.status, got.body)
			}
		}
	}
}

func TestARefusedUploadGetsItsAnswer(t *testing.T) {
	t.Parallel()
	const policy = "rules: [{name: api, match: {path: /blocked}, limits: 0}]"
	s, body := proxyTo(t, mirror, policy, "--max-body-bytes", "9000000"), strings.Repeat("x", 8<<20)
	for name, c := range map[string]struct {
		request string
		want    int
	}{
		"with a length":   {head("POST /blocked", "Content-Length: 8388608") + body, 429},
		"in chunks":       {head("POST /blocked", "Transfer-Encoding: chunked") + "800000\r\n" + body + "\r\n0\r\n\r\n", 429},
		"held back":       {head("POST /blocked", "Content-Length: 8388608", "Expect: 100-continue"), 429},
		"only begun":      {head("POST /blocked", "Content-Length: 8388608") + "x", 429},
		"over the bound":  {head("POST /", "Content-Length: 16777216") + body + body, 413},
		"past all bounds": {head("POST /", "Content-Length: 99999999999"), 413},
	} {
		t.Run(name, func(t *testing.T) {
			client := s.dial(t)
			_, err := io.WriteString(client, c.request)
			check(t, err)
			client.expect(c.want, `"error"`)
		})
	}
}

func TestProxyChargesTheUsageOfACompressedStreamThatIsCutOff(t *testing.T) {
	t.Parallel()
	const policy = `rules: [{name: api, cost: 10, limits: {rate: 1/day, burst: 1000}, settle_from: "response:usage.total_tokens"}]`
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"usage":{"total_tokens":0}}`)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Content-Encoding", "gzip")
		stream := gzip.NewWriter(w)
		fmt.Fprint(stream, "data: {\"usage\":{\"total_tokens\":700}}\n\n")
		_ = stream.Flush()
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}, policy)

	c := s.dial(t).send(head("POST /chat", "Accept-Encoding: gzip"))
	resp, err := http.ReadResponse(c.in, nil)
	check(t, err)
	defer resp.Body.Close()
	stream, err := gzip.NewReader(resp.Body)
	check(t, err)
	_, err = io.ReadFull(stream, make([]byte, len("data:")))
	check(t, err)
	check(t, c.Close())

	probe := s.dial(t)
	testenv.Eventually(t, "a charge of 700", func() bool {
		return probe.send(head("GET /chat")).answer().header.Get("X-RateLimit-Remaining") == "290"
	})
}

func TestSettingsThatDoNothingAreLogged(t *testing.T) {
	t.Parallel()
	log := serve(t, roomy, "--rls", testenv.FreeAddr(t)).log(t)
	if !strings.Contains(log, "--rls admits everything") {
		t.Errorf("the log:\n%s", log)
	}
}
