package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/httpbody"
)

const (
	upstreamDialTimeout = 5 * time.Second
	// Idle connections are dropped before the usual upstream would close them.
	upstreamIdleTimeout = 50 * time.Second
	upstreamIdleConns   = 1024
	copyBufferBytes     = 32 << 10
	// flushDelay is the longest that a part of a response with a length stays in a buffer.
	// A response without one is flushed at once.
	flushDelay = 10 * time.Millisecond
)

// A proxy passes requests to one upstream. Streams and upgrades go through as they come.
type proxy struct {
	shared   httputil.ReverseProxy
	grpc     *http.Transport // speaks only HTTP/2, also without TLS
	upstream *url.URL
	trusted  proxies
	origins  corsOrigins
	log      *slog.Logger
	warning  rate.Sometimes
}

func newProxy(upstream *url.URL, timeout time.Duration, trusted proxies, origins corsOrigins, log *slog.Logger) *proxy {
	p := &proxy{upstream: upstream, trusted: trusted, origins: origins, log: log, warning: rate.Sometimes{Interval: 10 * time.Second}}
	p.shared = httputil.ReverseProxy{
		Rewrite:       p.rewrite,
		FlushInterval: flushDelay,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		BufferPool:    &buffers{sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}},
		Transport:     newTransport(timeout),
	}
	p.grpc = newTransport(timeout)
	p.grpc.Protocols = new(http.Protocols)
	p.grpc.Protocols.SetHTTP2(true)
	p.grpc.Protocols.SetUnencryptedHTTP2(true)
	return p
}

func newTransport(timeout time.Duration) *http.Transport {
	return &http.Transport{
		DialContext:           dialUpstream,
		TLSHandshakeTimeout:   upstreamDialTimeout,
		ResponseHeaderTimeout: timeout,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       upstreamIdleTimeout,
		MaxIdleConnsPerHost:   upstreamIdleConns,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // encodings are between the client and the upstream
	}
}

// ServeHTTP keeps the limit headers aside until the final response. ReverseProxy would
// lose them with a 100 Continue, and add the upstream's own to them.
func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	type field struct {
		name   string
		values []string
	}
	limits := make([]field, 0, len(w.Header()))
	for name, values := range w.Header() {
		limits = append(limits, field{name, values})
	}
	// Without this, net/http takes the request's body away once the response begins.
	_ = http.NewResponseController(w).EnableFullDuplex() // every writer of this server can
	exchange := p.shared
	if isGRPC(r) {
		exchange.Transport = p.grpc
	}
	exchange.ModifyResponse = func(resp *http.Response) error {
		for _, f := range limits {
			delete(resp.Header, f.name)
			w.Header()[f.name] = f.values
		}
		w.Header()["Content-Type"] = nil // or net/http guesses one, where the upstream gave none
		if resp.StatusCode != http.StatusSwitchingProtocols {
			bodyOf(r).closeIfUnread(w.Header())
		}
		return nil
	}
	exchange.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
		for _, f := range limits {
			w.Header()[f.name] = f.values
		}
		p.fail(w, r, err)
	}
	exchange.ServeHTTP(w, r)
}

// fail answers a request that got no response from the upstream.
func (p *proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	refused := p.blame(r, err)
	if gateway.ApprovePreflight(w, p.origins, r) {
		return
	}
	bodyOf(r).closeIfUnread(w.Header())
	gateway.SetCORSHeaders(w.Header(), p.origins, r)
	denyInProtocol(w, r, refused.denial())
}

func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	markDegraded(r.Out.Header, r.In)
	// After an upgrade to HTTP/2, the tunnel would carry requests that no rule sees.
	if strings.Contains(strings.ToLower(r.Out.Header.Get("Upgrade")), "h2") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
	p.setTarget(r)
	passTrailer(r.Out)
	if !p.trusted.sent(r.In) {
		r.Out.Header.Del("X-Real-Ip")
		r.SetXForwarded()
		return
	}
	keep := func(names ...string) {
		for _, name := range names {
			if values := r.In.Header[name]; values != nil {
				r.Out.Header[name] = values
			}
		}
	}
	keep("X-Forwarded-For") // for SetXForwarded to extend
	r.SetXForwarded()
	keep("X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded")
}

// setTarget gives the upstream the path and query as the client wrote them. ReverseProxy
// would drop the parameters that Go cannot parse, and spell a path afresh if it has a
// byte that should have been escaped, which also turns its %2F into a slash.
func (p *proxy) setTarget(r *httputil.ProxyRequest) {
	in, out := r.In.URL, r.Out.URL
	out.RawQuery = in.RawQuery
	r.SetURL(p.upstream)
	if p.upstream.Scheme == "http" { // over TLS, the host has to agree with the certificate
		r.Out.Host = r.In.Host
	}
	switch {
	case in.Path == "*": // OPTIONS *
		out.Opaque = "*"
	case in.RawPath != "" && in.RawPath != in.EscapedPath():
		out.Opaque = strings.TrimSuffix(p.upstream.EscapedPath(), "/") + in.RawPath
		if strings.HasPrefix(out.Opaque, "//") { // net/http sends this as a whole URL, so it needs a host
			out.Opaque = "//" + cmp.Or(r.Out.Host, out.Host) + out.Opaque
		}
	}
}

// blame returns the answer to a request that got no response from the upstream.
func (p *proxy) blame(r *http.Request, err error) refusal {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge()
	}
	if body := bodyOf(r); body != nil {
		if refused, faulty := body.fault(); faulty {
			return refused
		}
	}
	if r.Context().Err() != nil {
		return refusal{statusClientClosed, "client_closed_request", "The client stopped waiting."}
	}
	refused := refusal{http.StatusBadGateway, "bad_gateway", "The upstream did not answer."}
	if errors.Is(err, context.DeadlineExceeded) {
		refused = refusal{http.StatusGatewayTimeout, "gateway_timeout", "The upstream did not answer in time."}
	} else if isGRPC(r) {
		refused.message = "The upstream did not answer over HTTP/2, which a gRPC call needs."
	}
	p.warning.Do(func() { p.log.Warn("the upstream failed", "status", refused.status, "cause", cause(err)) })
	return refused
}

// cause describes an upstream's failure without the text of errors that may quote the
// request, or a response that echoes it.
func cause(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Error()
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return bad.Error()
	}
	return "no valid response"
}

// statusClientClosed is nginx's status for a request that its client gave up.
const statusClientClosed = 499

func tooLarge() refusal {
	return refusal{http.StatusRequestEntityTooLarge, "request_too_large", "The request's body is too large."}
}

// refuseSpaces refuses a target with a space, which only HTTP/2 can bring. In HTTP/1 a
// space ends the target, so the upstream would read another one than the rules did.
func refuseSpaces(next http.Handler, origins corsOrigins) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.RequestURI, " ") {
			origins.refuse(w, r, refusal{http.StatusBadRequest, "bad_request", "A space in a path or a query must be written %20."})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// limitBodies refuses a body over limit bytes: at once, if its length is declared.
func limitBodies(next http.Handler, limit int64, origins corsOrigins) http.Handler {
	if limit == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.ContentLength > limit:
			w.Header().Set("Connection", "close")
			httpbody.Refuse(w, r, func() { origins.refuse(w, r, tooLarge()) })
		case r.ContentLength < 0:
			counted := *r
			counted.Body = http.MaxBytesReader(nil, r.Body, limit) // given w, it would write headers from the transport's goroutine
			next.ServeHTTP(w, &counted)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// buffers pools arrays rather than slices, so that Put allocates nothing.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte    { return b.pool.Get().(*[copyBufferBytes]byte)[:] }
func (b *buffers) Put(buf []byte) { b.pool.Put((*[copyBufferBytes]byte)(buf)) }
