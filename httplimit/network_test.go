package httplimit_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func serve(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

// serveLimited serves a handler under a rule, both with and without a watch on its status.
func serveLimited(t *testing.T, h http.Handler, test func(t *testing.T, url string)) {
	for name, count := range map[string]string{"plain": "", "watched": ", count: {except: 5xx}"} {
		t.Run(name, func(t *testing.T) {
			n := start(t, node.Config{Policy: parse(t, "name: r, limits: 1/h"+count)})
			url := serve(t, httplimit.Middleware(n, httplimit.Options{})(h)).URL
			test(t, url)
			equal(t, "status afterwards", must(fetch(http.DefaultTransport, url)), 429)
		})
	}
}

func fetch(transport http.RoundTripper, url string) (status int, err error) {
	return roundTrip(transport, must(http.NewRequest(http.MethodGet, url, nil)))
}

func roundTrip(transport http.RoundTripper, r *http.Request) (status int, err error) {
	response, err := transport.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

func TestAStreamReachesTheClientBeforeItEnds(t *testing.T) {
	serveLimited(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), func(t *testing.T, url string) {
		response, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		equal(t, "line", must(bufio.NewReader(response.Body).ReadString('\n')), "first\n")
	})
}

func TestAWebSocketPassesThrough(t *testing.T) {
	serveLimited(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := websocket.NetConn(r.Context(), must(websocket.Accept(w, r, nil)), websocket.MessageText)
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	}), func(t *testing.T, url string) {
		socket, response, err := websocket.Dial(t.Context(), url, nil) //nolint:bodyclose // the socket owns it
		if err != nil {
			t.Fatal(err)
		}
		conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
		defer conn.Close()
		equal(t, "limit", response.Header.Get("X-RateLimit-Limit"), "1")
		fmt.Fprintln(conn, "echo")
		equal(t, "message", must(bufio.NewReader(conn).ReadString('\n')), "echo\n")
	})
}

func TestLimitHeadersOutlastAProxiedContinue(t *testing.T) {
	upstream := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	serveLimited(t, httputil.NewSingleHostReverseProxy(must(url.Parse(upstream.URL))), func(t *testing.T, url string) {
		r := must(http.NewRequest(http.MethodPost, url, strings.NewReader("upload")))
		r.Header.Set("Expect", "100-continue")
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		equal(t, "limit", response.Header.Get("X-RateLimit-Limit"), "1")
	})
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestFailingClosedIs503(t *testing.T) {
	silent := httptest.NewUnstartedServer(nil) // listens, and never answers
	defer silent.Close()
	n := start(t, node.Config{Policy: parse(t, "name: r, limits: 9/s, on_outage: closed"), Redis: connect(t, silent.Listener.Addr().String())})
	w := httptest.NewRecorder()
	httplimit.Middleware(n, httplimit.Options{})(http.NotFoundHandler()).ServeHTTP(w, request("/"))
	equal(t, "status", w.Code, 503)
	equal(t, "code", strings.Contains(w.Body.String(), `"rate_limiter_unavailable"`), true)
	expectHeaders(t, w, map[string]string{"Retry-After": "1", "X-RateLimit-Remaining": ""})
}

func TestAFleetOfClientsSharesOneLimit(t *testing.T) {
	store := testenv.StartRedis(t)
	var arrived atomic.Int64
	upstream := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	var clients sync.WaitGroup
	for range 3 {
		n := start(t, node.Config{Policy: parse(t, "name: r, limits: 10/day, tolerance: 0, max_wait: 30s"), Redis: connect(t, store.Addr)})
		transport := httplimit.NewTransport(must(n.Rule("r")), httplimit.TransportOptions{})
		clients.Go(func() {
			for range 10 {
				_, _ = fetch(transport, upstream.URL)
			}
		})
	}
	clients.Wait()
	equal(t, "requests at the upstream", arrived.Load(), 10)
}
