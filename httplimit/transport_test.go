package httplimit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
)

const api = "http://api.invalid/"

// A script is an upstream with no network. Its answers are "error", or a status
// and headers such as "429|Retry-After: 3". The last one repeats.
type script struct {
	answers []string
	began   time.Time

	mu     sync.Mutex
	times  []time.Duration
	bodies []string
	open   int // response bodies
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := strings.Split(s.answers[min(len(s.times), len(s.answers)-1)], "|")
	s.times = append(s.times, time.Since(s.began))
	if r.Body != nil {
		s.bodies = append(s.bodies, string(must(io.ReadAll(r.Body))))
	}
	if answer[0] == "error" {
		return nil, io.ErrUnexpectedEOF
	}
	s.open++
	body := closer{strings.NewReader(""), func() { s.mu.Lock(); s.open--; s.mu.Unlock() }}
	return &http.Response{StatusCode: must(strconv.Atoi(answer[0])), Header: request("/", answer[1:]...).Header, Body: body}, nil
}

type closer struct {
	io.Reader
	closed func()
}

func (c closer) Close() error { c.closed(); return nil }

func polite(t *testing.T, limits string, options httplimit.TransportOptions, answers ...string) (http.RoundTripper, *script) {
	upstream := &script{answers: answers, began: time.Now()}
	t.Cleanup(func() { equal(t, "bodies left open", upstream.open, 0) })
	options.Base = upstream
	return httplimit.NewTransport(must(start(t, node.Config{Policy: parse(t, "name: r, limits: "+limits)}).Rule("r")), options), upstream
}

func between(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %s, want %s to %s", what, got, least, most)
	}
}

func fails(t *testing.T, transport http.RoundTripper, r *http.Request, want error) {
	t.Helper()
	if status, err := roundTrip(transport, r); !errors.Is(err, want) {
		t.Errorf("got %d and %v, want %v", status, err, want)
	}
}

func TestEveryAttemptWaitsForTheRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, upstream := polite(t, "1/s", httplimit.TransportOptions{}, "502", "200")
		for range 3 {
			equal(t, "status", must(fetch(transport, api)), 200)
		}
		equal(t, "attempts", len(upstream.times), 4)
		for i, at := range upstream.times {
			between(t, "attempt", at, time.Duration(i)*time.Second, time.Duration(i)*time.Second+10*time.Millisecond)
		}
	})
}

func TestACallThatTheRuleCannotFitIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, upstream := polite(t, "2/h", httplimit.TransportOptions{Cost: func(*http.Request) int64 { return 2 }}, "503")
		equal(t, "the last answer, with no room to retry", must(fetch(transport, api)), 503)
		r, closed := request(api), false
		r.Body = closer{strings.NewReader("x"), func() { closed = true }}
		fails(t, transport, r, httplimit.ErrLimited)
		equal(t, "request body closed", closed, true)
		equal(t, "another host", must(fetch(transport, "http://other.invalid/")), 503)
		equal(t, "attempts", len(upstream.times), 2)
	})
}

func TestRetryAfterIsObeyedInBothForms(t *testing.T) {
	for answer, want := range map[string]time.Duration{
		"429|Retry-After: 7":                             7 * time.Second,
		"503|Retry-After: Sat, 01 Jan 2000 00:00:09 GMT": 9 * time.Second, // a bubble starts at midnight
		"429|Retry-After: Sun, 06 Nov 1994 08:49:37 GMT|Date: Sun, 06 Nov 1994 08:49:32 GMT": 5 * time.Second,
		"429|Retry-After: Sun, 06 Nov 1994 08:49:37 GMT":                                     0,
		"429|Retry-After: -5":   0,
		"429|Retry-After: NaN":  0,
		"429|Retry-After: soon": 0,
	} {
		bubble(t, answer, func(t *testing.T) {
			transport, upstream := polite(t, "99/s", httplimit.TransportOptions{}, answer, "200")
			equal(t, "status", must(fetch(transport, api)), 200)
			between(t, "retry", upstream.times[1], want+100*time.Millisecond, want+301*time.Millisecond)
		})
	}
}

func TestBackoffDoublesWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ends := map[time.Duration]bool{}
		for range 5 {
			transport, upstream := polite(t, "99/s", httplimit.TransportOptions{MaxAttempts: 4, Backoff: time.Second}, "error", "504")
			equal(t, "status", must(fetch(transport, api)), 504)
			for i := range 3 {
				between(t, "wait", upstream.times[i+1]-upstream.times[i], 500*time.Millisecond<<i, 1501*time.Millisecond<<i)
			}
			ends[upstream.times[3]] = true
		}
		equal(t, "the waits differ", len(ends) > 1, true)
	})
}

func TestRetryAfterHoldsOtherCallsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, upstream := polite(t, "1/s", httplimit.TransportOptions{MaxAttempts: 1}, "200", "429|Retry-After: 10", "200")
		var calls sync.WaitGroup
		for range 4 { // two are already in the rule's queue when the 429 comes
			calls.Go(func() { _, _ = fetch(transport, api) })
		}
		calls.Wait()
		between(t, "third call", upstream.times[2], 11*time.Second, 12*time.Second)
		between(t, "gap to the fourth", upstream.times[3]-upstream.times[2], time.Second-time.Microsecond, 2*time.Second)
	})
}

func TestAPauseTooLongToWaitOutFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, upstream := polite(t, "99/s", httplimit.TransportOptions{}, "429|Retry-After: 99999999999999999999", "429|Retry-After: 20")
		equal(t, "status", must(fetch(transport, api)), 429)
		fails(t, transport, request(api), httplimit.ErrLimited)
		equal(t, "time", time.Since(upstream.began), 0)

		time.Sleep(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		equal(t, "status past the deadline", must(roundTrip(transport, request(api).WithContext(ctx))), 429)
		equal(t, "time", time.Since(upstream.began), time.Hour)
	})
}

func TestCancellingEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, upstream := polite(t, "99/s", httplimit.TransportOptions{}, "429|Retry-After: 20")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		fails(t, transport, request(api).WithContext(ctx), context.Canceled)
		equal(t, "time", time.Since(upstream.began), time.Second)
	})
}

func TestOnlyWhatIsSafeToRepeatIsRetried(t *testing.T) {
	for _, c := range []struct {
		method, key, answer string
		stream              bool
		attempts            int
	}{
		{"PUT", "", "503", false, 3},
		{"DELETE", "", "error", false, 3},
		{"POST", "abc", "429", false, 3},
		{"POST", "", "429", false, 1},
		{"PATCH", "", "error", false, 1},
		{"PUT", "", "503", true, 1},
		{"PUT", "", "500", false, 1},
		{"PUT", "", "404", false, 1},
	} {
		bubble(t, c.method+" "+c.answer, func(t *testing.T) {
			transport, upstream := polite(t, "99/s", httplimit.TransportOptions{}, c.answer)
			r := must(http.NewRequest(c.method, api, strings.NewReader("body;")))
			if r.Header.Set("Idempotency-Key", c.key); c.stream {
				r.GetBody = nil
			}
			_, _ = roundTrip(transport, r)
			equal(t, "bodies sent", strings.Join(upstream.bodies, ""), strings.Repeat("body;", c.attempts))
		})
	}
}

func TestCallsToAFailingHostStopAndResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := httplimit.TransportOptions{MaxAttempts: 1, BreakAfter: 3, BreakFor: time.Minute}
		transport, upstream := polite(t, "99/s", options, "429", "429", "429", "500", "error", "502", "200", "500", "200")
		for range 6 {
			_, _ = fetch(transport, api)
		}
		fails(t, transport, request(api), httplimit.ErrUpstreamFailing)
		equal(t, "attempts", len(upstream.times), 6)
		equal(t, "another host", must(fetch(transport, "http://other.invalid/")), 200)

		time.Sleep(61 * time.Second)
		equal(t, "the probe", must(fetch(transport, api)), 500)
		fails(t, transport, request(api), httplimit.ErrUpstreamFailing)
		time.Sleep(61 * time.Second)
		for range 2 {
			equal(t, "after recovery", must(fetch(transport, api)), 200)
		}
	})
}
