package gateway

import (
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// maxFieldInteger is the largest number that a structured field may hold.
const maxFieldInteger = 999_999_999_999_999

func limitHeaders() [5]string {
	return [...]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Ratelimit", "Ratelimit-Policy"}
}

// DeleteHeaders removes what SetHeaders writes.
func DeleteHeaders(h http.Header) {
	for _, name := range limitHeaders() {
		delete(h, name)
	}
}

// SetHeaders writes where an admitted request stands in the tiers of all its rules. RateLimit
// and RateLimit-Policy follow draft-ietf-httpapi-ratelimit-headers-11.
func (t *Ticket) SetHeaders(h http.Header) { new(HeaderValues).Set(h, t) }

// HeaderValues backs the limit headers of one response, for a caller that has room for it.
type HeaderValues [5]string

// Set is Ticket.SetHeaders.
func (values *HeaderValues) Set(h http.Header, t *Ticket) { values.set(h, &t.Decision, t) }

// set runs for every request, so the five values share one string. t may be nil.
func (values *HeaderValues) set(h http.Header, d *node.Decision, t *Ticket) {
	if d.Tier == nil {
		return
	}
	if d.Tier.InFlight > 0 {
		setSlotHeaders(h, d)
		return
	}
	items := listItems(make([]item, 0, 4), d, t)
	if len(items) == 0 {
		return
	}
	names, first := limitHeaders(), &items[0]
	var ends [len(names)]int
	b := strconv.AppendInt(make([]byte, 0, 512), first.Limit, 10)
	ends[0] = len(b)
	b = strconv.AppendInt(b, first.Remaining, 10)
	ends[1] = len(b)
	b = strconv.AppendInt(b, time.Now().Add(first.ResetAfter+time.Second-1).Unix(), 10)
	ends[2] = len(b)
	for i := range items {
		b = appendParameters(items[i].appendName(b, i), ";r=", items[i].Remaining, ";t=", seconds(items[i].more))
	}
	ends[3] = len(b)
	for i := range items {
		quota, window := Quota(items[i].Tier.Rate)
		b = appendParameters(items[i].appendName(b, i), ";q=", quota, ";w=", window)
	}
	ends[4] = len(b)

	text, start := string(b), 0
	for i, end := range ends {
		values[i], start = text[start:end], end
		h[names[i]] = values[i : i+1 : i+1]
	}
}

// setSlotHeaders leaves out the window and the reset, which a limit on requests in
// flight does not have.
func setSlotHeaders(h http.Header, d *node.Decision) {
	limit, remaining := strconv.FormatInt(d.Limit, 10), strconv.FormatInt(d.Remaining, 10)
	h.Set("X-Ratelimit-Limit", limit)
	h.Set("X-Ratelimit-Remaining", remaining)
	h.Set("Ratelimit", `"`+d.Rule+`";r=`+remaining)
	h.Set("Ratelimit-Policy", `"`+d.Rule+`";q=`+limit+`;qu="concurrent-requests"`)
}

// SetHeaders writes the headers of a denial, but for those of its body.
func (d *Denial) SetHeaders(h http.Header) {
	if d.Status == http.StatusTooManyRequests {
		new(HeaderValues).set(h, &d.Decision, nil)
	}
	if wait := d.RetryAfter(); wait > 0 {
		h.Set("Retry-After", strconv.FormatInt(seconds(wait), 10))
	}
	if d.Code == guessed {
		h.Set("X-Should-Retry", "true")
	} else if !d.worthWaiting() {
		h.Set("X-Should-Retry", "false")
	}
	if d.Challenge != "" {
		h.Set("WWW-Authenticate", d.Challenge)
	}
	d.cors.setHeaders(h)
}

func appendParameters(b []byte, first string, x int64, second string, y int64) []byte {
	b = strconv.AppendInt(append(b, first...), min(x, maxFieldInteger), 10)
	return strconv.AppendInt(append(b, second...), y, 10)
}

// Quota returns a rate over a window of whole seconds.
func Quota(rate policy.Rate) (quota, window int64) {
	window = seconds(rate.Per)
	if rate.Per%time.Second == 0 {
		return rate.Count, window
	}
	return int64(float64(rate.Count) * float64(window*1000) / float64(rate.Per.Milliseconds())), window
}

// seconds rounds up, so that a client that waits so long has waited enough.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
