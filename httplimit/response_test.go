package httplimit_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
)

const (
	budget = "name: r, key: global, cost: 100, limits: {rate: 1M/day, algorithm: fixed-window}, count: {except: 5xx}, " +
		"settle_from: [response:usage.input_tokens, {from: response:usage.output_tokens, weight: 5}]"

	wholeAnswer = `{"usage":{"input_tokens":10,"output_tokens":4}}` // costs 30
	moreOutput  = "data: {\"delta\":\"a\"}\n\ndata: {\"delta\":\"b\"}\n\n"
)

func firstEvent(input int) string {
	return fmt.Sprintf("data: {\"message\":{\"usage\":{\"input_tokens\":%d,\"output_tokens\":1}}}\n\n", input)
}

// used returns what the global key has been charged under the rule r.
func (s *site) used() int64 {
	return must(must(s.node.Rule("r")).Usage(s.t.Context(), "global"))[0].Used
}

func writeGzip(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Encoding", "gzip")
	compressed := gzip.NewWriter(w)
	_, _ = io.WriteString(compressed, text)
	_ = compressed.Close()
}

func TestTheResponseSettlesTheCost(t *testing.T) {
	for name, c := range map[string]struct {
		backend  http.HandlerFunc
		charged  int64
		warnings int
	}{
		"written":    {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, wholeAnswer) }, 30, 0},
		"compressed": {func(w http.ResponseWriter, _ *http.Request) { writeGzip(w, wholeAnswer) }, 30, 0},
		"no usage":   {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }, 100, 1},
		"an error":   {func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "{}", http.StatusBadRequest) }, 100, 0},
		"uncounted":  {func(w http.ResponseWriter, _ *http.Request) { http.Error(w, wholeAnswer, http.StatusBadGateway) }, 0, 0},
		"settled by the handler": {func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, wholeAnswer)
			httplimit.Settle(r.Context(), "r", 7)
		}, 7, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			var log strings.Builder
			s := newSite(t, httplimit.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, budget)
			s.backend = c.backend
			s.get("/")
			s.get("/")
			equal(t, "charged", s.used(), 2*c.charged)
			equal(t, "warnings", strings.Count(log.String(), "level=WARN"), c.warnings)
		})
	}
}

func TestAHeaderOrATrailerSettlesTheCost(t *testing.T) {
	for _, name := range []string{"X-Cost", http.TrailerPrefix + "X-Cost"} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, "name: r, key: global, limits: 10/day, settle_from: response-header:x-cost")
			s.backend = func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(name, "6") }
			s.expect([]int{200, 200, 429}, "/")
		})
	}
}

func TestAHeaderAloneSettlesOnlyIfTheBodyWasRead(t *testing.T) {
	for coding, charged := range map[string]int64{"identity": 6, "br": 100} {
		bubble(t, coding, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, "name: r, key: global, cost: 100, limits: 1k/day, settle_from: [response-header:x-cost, response:tokens]")
			s.backend = func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("X-Cost", "6")
				w.Header().Set("Content-Encoding", coding)
				_, _ = io.WriteString(w, "{}")
			}
			s.get("/")
			equal(t, "charged", s.used(), charged)
		})
	}
}

func TestUsageIsChargedWhenAStreamIsCutOff(t *testing.T) {
	for name, c := range map[string]struct {
		stream  string
		charged int64
	}{
		"before any usage":                  {moreOutput, 100},
		"in the output, under the estimate": {firstEvent(10) + moreOutput, 100},
		"in the output, over the estimate":  {firstEvent(900) + moreOutput, 905},
		"with a count in every event":       {firstEvent(10) + firstEvent(10) + firstEvent(10), 100},
		"after the closing event":           {firstEvent(10) + moreOutput + "data: " + wholeAnswer + "\n\ndata: [DONE]\n\n", 30},
	} {
		bubble(t, name, func(t *testing.T) {
			s, client := newSite(t, httplimit.Options{}, budget), httptest.NewRecorder()
			ctx, hangUp := context.WithCancel(t.Context())
			s.backend = func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				_, _ = io.WriteString(w, c.stream)
				equal(t, "passed on at once", client.Body.String(), c.stream)
				hangUp()
				panic(http.ErrAbortHandler) // as httputil.ReverseProxy does
			}
			defer func() {
				equal(t, "panicked", recover() != nil, true)
				equal(t, "charged", s.used(), c.charged)
			}()
			s.ServeHTTP(client, request("/").WithContext(ctx))
		})
	}
}

// A goneClient fails every write.
type goneClient struct{ http.ResponseWriter }

func (goneClient) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
func (goneClient) FlushError() error         { return io.ErrClosedPipe }

func TestAHandlerGoesOnForAMomentAfterAHangUp(t *testing.T) {
	for name, c := range map[string]struct {
		usageAfter, deadline, took time.Duration
		charged                    int64
	}{
		"the usage comes soon":  {50 * time.Millisecond, time.Hour, 50 * time.Millisecond, 30},
		"the usage comes late":  {time.Minute, time.Hour, time.Second, 100},
		"a deadline is no less": {50 * time.Millisecond, time.Millisecond, time.Millisecond, 100},
	} {
		bubble(t, name, func(t *testing.T) {
			s, began := newSite(t, httplimit.Options{}, budget), time.Now()
			ctx, hangUp := context.WithTimeout(t.Context(), c.deadline)
			s.backend = func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				hangUp()
				if _, err := io.WriteString(w, firstEvent(10)+moreOutput); err != nil || http.NewResponseController(w).Flush() != nil {
					return
				}
				select {
				case <-time.After(c.usageAfter):
					_, _ = io.WriteString(w, "data: "+wholeAnswer+"\n\n")
				case <-r.Context().Done():
				}
			}
			s.ServeHTTP(goneClient{httptest.NewRecorder()}, request("/").WithContext(ctx))
			equal(t, "charged", s.used(), c.charged)
			equal(t, "took", time.Since(began), c.took)
		})
	}
}

func TestUsageCannotHideInAnEncoding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, w := newSite(t, httplimit.Options{}, budget), httptest.NewRecorder()
		s.backend = func(w http.ResponseWriter, r *http.Request) {
			equal(t, "Accept-Encoding", r.Header.Get("Accept-Encoding"), "gzip")
			_, _ = io.WriteString(w, wholeAnswer)
		}
		w.Header().Set("Content-Encoding", "br") // by a middleware around ours
		s.ServeHTTP(w, request("/", "Accept-Encoding: br, gzip"))
		equal(t, "charged", s.used(), 30)
	})
}

func TestSettleFromIsRefusedWithoutAResponse(t *testing.T) {
	options := httplimit.Options{CountAll: true, Logger: slog.New(slog.DiscardHandler)}
	if err := options.Check(parse(t, budget)); !strings.Contains(fmt.Sprint(err), "settle_from needs the HTTP response") {
		t.Errorf("Check: %v", err)
	}
	newSite(t, options, budget).expect([]int{500}, "/")
}

// A frameworkWriter stands for the writer of a framework that may yet write a status.
type frameworkWriter struct{ http.ResponseWriter }

func TestAStatusThatWasNotSeenEarnsNoRefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := newSite(t, httplimit.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))},
			"name: r, key: global, limits: 9/day, count: {only: 401}")
		for _, step := range []struct {
			lateStatus int
			used       int64
			warned     bool
		}{{401, 1, false}, {404, 1, false}, {0, 2, true}} {
			var kept http.ResponseWriter
			s.backend = func(w http.ResponseWriter, _ *http.Request) { kept = w }
			ctx, finish := context.WithCancel(t.Context())
			s.ServeHTTP(frameworkWriter{httptest.NewRecorder()}, request("/").WithContext(ctx))
			if step.lateStatus != 0 {
				kept.WriteHeader(step.lateStatus)
			}
			finish()
			synctest.Wait()
			equal(t, "used", s.used(), step.used)
			equal(t, "warned", strings.Contains(log.String(), "was not seen"), step.warned)
		}
	})
}

func TestAGRPCMethodRuleAppliesToHTTPHandlers(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 2/h, match: {grpc_method: /shop.Cart/Add}")
	s.expect([]int{200}, "/shop.Cart/Add", "Method: POST")
	s.expect([]int{200, 429}, "/rpc/shop.Cart/Add?encoding=json&message=%7B%7D")
	for _, other := range []string{"/", "/shop.Cart", "/shop.Cart/List", "/shop.Cart/Add/more"} {
		s.expect([]int{200}, other, "Method: POST")
	}
}
