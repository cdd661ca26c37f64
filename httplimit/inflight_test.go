package httplimit_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const oneInFlight = "name: r, key: global, limits: {in_flight: 1}"

func TestADenialForWantOfASlot(t *testing.T) {
	s := newSite(t, httplimit.Options{}, oneInFlight)
	var inner *httptest.ResponseRecorder
	s.backend = func(http.ResponseWriter, *http.Request) { inner = s.get("/") }
	equal(t, "outer status", s.get("/").Code, http.StatusOK)
	equal(t, "status", inner.Code, http.StatusTooManyRequests)
	equal(t, "body", inner.Body.String(),
		`{"error":"too_many_in_flight","message":"You may have 1 request in progress at once. Try again when one has finished."}`)
	for name, want := range map[string]string{
		"Retry-After": "1", "RateLimit": `"r";r=0`, "RateLimit-Policy": `"r";q=1;qu="concurrent-requests"`, "X-RateLimit-Reset": "",
	} {
		equal(t, name, inner.Header().Get(name), want)
	}
}

func TestASlotIsHeldUntilTheRequestEndsHoweverItDoes(t *testing.T) {
	for name, end := range map[string]http.HandlerFunc{
		"a response": func(http.ResponseWriter, *http.Request) {},
		"a panic":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a cancelled stream": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
		"a timeout": http.TimeoutHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
		}), time.Millisecond, "").ServeHTTP,
		"a panic after a hijack": func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			t.Cleanup(func() { _ = conn.Close() })
			panic(http.ErrAbortHandler)
		},
		"a hijacked connection": func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_ = conn.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, node.Config{Policy: parse(t, oneInFlight)})
			limit := httplimit.Middleware(n, httplimit.Options{})
			probe := func() int {
				w := httptest.NewRecorder()
				limit(http.NotFoundHandler()).ServeHTTP(w, request("/"))
				return w.Code
			}
			during := make(chan int, 1)
			server := httptest.NewServer(limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				during <- probe()
				end(w, r)
			})))
			defer server.Close()
			if response, err := server.Client().Get(server.URL); err == nil {
				_ = response.Body.Close()
			}
			equal(t, "status meanwhile", <-during, http.StatusTooManyRequests)
			testenv.Eventually(t, "a free slot", func() bool { return probe() == http.StatusNotFound })
		})
	}
}

func TestAHijackedConnectionKeepsItsSlotAfterItsHandlerReturns(t *testing.T) {
	for name, end := range map[string]func(server, client net.Conn){
		"the server closes it": func(server, _ net.Conn) { _ = server.Close() },
		"the client hangs up": func(server, client net.Conn) {
			_ = client.Close()
			_, _ = io.Copy(io.Discard, server)
			t.Cleanup(func() { _ = server.Close() })
		},
		"the program drops it": func(_, _ net.Conn) {},
	} {
		t.Run(name, func(t *testing.T) {
			limit := httplimit.Middleware(start(t, node.Config{Policy: parse(t, oneInFlight)}), httplimit.Options{})
			free := func() bool {
				runtime.GC()
				w := httptest.NewRecorder()
				limit(http.NotFoundHandler()).ServeHTTP(w, request("/"))
				return w.Code == http.StatusNotFound
			}
			hijacked := make(chan net.Conn, 1)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var conn net.Conn
				limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					conn, _, _ = http.NewResponseController(w).Hijack()
				})).ServeHTTP(w, r)
				hijacked <- conn
			}))
			defer server.Close()
			client := must(net.Dial("tcp", server.Listener.Addr().String()))
			defer client.Close()
			must(io.WriteString(client, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"))

			conn := <-hijacked
			_ = conn.SetReadDeadline(time.Now())
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.SetReadDeadline(time.Time{})
			equal(t, "free after the handler and a read's timeout", free(), false)
			end(conn, client)
			testenv.Eventually(t, "a free slot", free)
		})
	}
}

func TestForwardAuthRefusesACap(t *testing.T) {
	options := httplimit.Options{CountAll: true, Logger: slog.New(slog.DiscardHandler)}
	if err := options.Check(parse(t, oneInFlight)); err == nil || !strings.Contains(err.Error(), "in_flight needs to see a request end") {
		t.Errorf("Check gave %v", err)
	}
	options.LimitFuncs = map[string]func(*http.Request) []policy.Limit{"f": func(*http.Request) []policy.Limit { return []policy.Limit{{InFlight: 1}} }}
	w := newSite(t, options, "name: r, limits: 1/s, limits_from: func:f").get("/")
	if w.Code != http.StatusInternalServerError || !strings.Contains(w.Body.String(), "cannot see a request end") {
		t.Errorf("a cap from a function gave %d %s", w.Code, w.Body)
	}
}

func TestTransportHoldsASlotUntilTheBodyEnds(t *testing.T) {
	get := func(ctx context.Context, transport http.RoundTripper) (io.ReadCloser, error) {
		response, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, api, nil)))
		if err != nil {
			return nil, err
		}
		return response.Body, nil
	}
	for name, end := range map[string]func(io.ReadCloser, context.CancelFunc){
		"read":      func(body io.ReadCloser, _ context.CancelFunc) { must(io.ReadAll(body)) },
		"cancelled": func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() },
		"closed":    nil,
	} {
		bubble(t, name, func(t *testing.T) {
			// The first call is retried, and its last attempt must not wait for its first one's slot.
			transport, _ := polite(t, "{in_flight: 1}", httplimit.TransportOptions{}, "error", "503", "200")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			body := must(get(ctx, transport))
			_, err := get(t.Context(), transport)
			equal(t, "limited meanwhile", errors.Is(err, httplimit.ErrLimited), true)
			if end == nil {
				_ = body.Close()
			} else {
				defer body.Close()
				end(body, cancel)
			}
			synctest.Wait()
			began := time.Now()
			_ = must(get(t.Context(), transport)).Close()
			equal(t, "wait", time.Since(began), 0)
		})
	}
}

func TestADenialNamesTheLimitThatIsUsedUp(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, key: header:X-Team, shared_limit: 4/day, limits: 2/day, tolerance: 0")
	for _, c := range [][2]string{{"a", "You have exceeded 2 requests per day."}, {"b", ""}, {"c", "The shared limit of 4 requests per day is used up."}} {
		s.get("/", "X-Team: "+c[0])
		s.get("/", "X-Team: "+c[0])
		if w := s.get("/", "X-Team: "+c[0]); w.Code != http.StatusTooManyRequests || !strings.Contains(w.Body.String(), c[1]) {
			t.Errorf("team %s got %d %s", c[0], w.Code, w.Body)
		}
	}
}
