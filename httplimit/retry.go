package httplimit

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// maxPause keeps one wrong Retry-After from silencing a client until it restarts.
const maxPause = time.Hour

// repeatable reports whether sending a request twice does no more than once.
func repeatable(r *http.Request) bool {
	if hasBody(r) && r.GetBody == nil {
		return false
	}
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

func worthRetrying(response *http.Response, err error) bool {
	if err != nil {
		return !errors.Is(err, ErrUpstreamFailing)
	}
	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// retryAfter reads seconds or a date. A date is on the upstream's clock, so it is
// measured from the response's own Date, if there is one.
func retryAfter(h http.Header) time.Duration {
	text := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxPause.Seconds()) * float64(time.Second))
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(until.Sub(now), maxPause)
}

// rewind returns the request with its body unread.
func rewind(r *http.Request) (_ *http.Request, ok bool) {
	if !hasBody(r) {
		return r, true
	}
	body, err := r.GetBody()
	again := *r
	again.Body = body
	return &again, err == nil
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// closeBody is a RoundTripper's duty even for a request that it does not send.
func closeBody(r *http.Request) {
	if r.Body != nil {
		_ = r.Body.Close()
	}
}

// discard does not read the body first: a failing upstream may never finish it.
func discard(response *http.Response) {
	if response != nil {
		_ = response.Body.Close()
	}
}

func jitter(most time.Duration) time.Duration { return rand.N(most) }

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
