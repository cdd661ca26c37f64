package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A Target is what a request is addressed to.
type Target struct {
	Host       string // as sent, with any port
	Method     string
	Path       string // decoded once
	GRPCMethod string

	path *requestPath // Path taken apart, if it is not plain and a rule has asked
}

func (r *Rule) matches(t *Target) bool {
	return anyOrNone(r.Match.Methods, t.hasMethod) &&
		anyOrNone(r.paths, t.isUnder) &&
		anyOrNone(r.hosts, t.hasHost) &&
		anyOrNone(r.Match.GRPCMethods, t.calls)
}

func anyOrNone[T any](items []T, matches func(T) bool) bool {
	return len(items) == 0 || slices.ContainsFunc(items, matches)
}

// hasMethod takes HEAD for GET, as routers do.
func (t *Target) hasMethod(method string) bool {
	return strings.EqualFold(t.Method, method) || method == http.MethodGet && strings.EqualFold(t.Method, http.MethodHead)
}

func (t *Target) hasHost(pattern string) bool {
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return strings.HasSuffix(HostName(t.Host), suffix)
	}
	return HostName(t.Host) == pattern
}

// HostName returns the one spelling of a host, without a port.
func HostName(host string) string {
	if strings.Count(host, ":") > 1 {
		if addr, ok := parseAddress(host); ok {
			return addr.String()
		}
	}
	host, _, _ = strings.Cut(host, ":")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func (t *Target) calls(pattern string) bool {
	method, pattern := strings.TrimPrefix(t.GRPCMethod, "/"), pattern[1:] // servers accept it without the slash
	return method == pattern || strings.HasSuffix(pattern, "/") && strings.HasPrefix(method, pattern)
}

// A pathPrefix is a rule's path.
type pathPrefix struct {
	text     string // with no slash at the end
	segments []string
}

func newPathPrefix(path string) pathPrefix {
	return pathPrefix{strings.TrimSuffix(path, "/"), splitPath(path).segments}
}

// A requestPath is a path as the most lenient server would split it.
type requestPath struct {
	segments []string
	// ambiguous is set if servers differ on which segments they drop.
	ambiguous bool
}

// isUnder reports whether any server might route the request at or below a prefix.
//
// Servers disagree on whether ".." and ";" act before decoding, after it or never,
// but each reading leaves some of the segments, in order. So such a path is under
// every prefix whose segments it holds in order.
func (t *Target) isUnder(prefix pathPrefix) bool {
	if t.path == nil && isPlain(t.Path) {
		n := len(prefix.text)
		return len(t.Path) >= n && strings.EqualFold(t.Path[:n], prefix.text) && (len(t.Path) == n || t.Path[n] == '/')
	}
	if t.path == nil {
		t.path = splitPath(t.Path)
	}
	wanted := prefix.segments
	for _, segment := range t.path.segments {
		if len(wanted) > 0 && strings.EqualFold(segment, wanted[0]) {
			wanted = wanted[1:]
		} else if len(wanted) == 0 || !t.path.ambiguous {
			break
		}
	}
	return len(wanted) == 0
}

func isPlain(path string) bool {
	return strings.HasPrefix(path, "/") && !strings.ContainsAny(path, `%\;#`) &&
		!strings.Contains(path, "//") && !strings.Contains(path, "/.")
}

// extraDecodings allows for proxies behind this one that each decode the path again.
const extraDecodings = 2

func splitPath(path string) *requestPath {
	p := &requestPath{}
	p.add(path, extraDecodings)
	return p
}

func (p *requestPath) add(path string, decodings int) {
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if i := strings.IndexAny(segment, ";#"); i >= 0 {
			segment, p.ambiguous = segment[:i], true
		}
		switch decoded, err := url.PathUnescape(segment); {
		case err == nil && decoded != segment && decodings > 0:
			p.add(decoded, decodings-1)
		case segment == "..":
			p.ambiguous = true
		case segment != "." && segment != "":
			p.segments = append(p.segments, segment)
		}
	}
}
