package gateway

import (
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

// shortHeaderBytes is the most of a header that each rule reads for itself. A longer one
// is taken apart once for all of them.
const shortHeaderBytes = 256

// A Target is what a request is addressed to.
type Target struct {
	Host       string // as sent, with any port
	Method     string
	Path       string // decoded once
	GRPCMethod string
}

// A selector is a rule's match, or one of its exceptions.
type selector struct {
	methods, hosts, grpcMethods []string

	paths    []pattern // the longest first
	headers  []policy.HeaderMatch
	networks *keymap.Map[bool]
}

func newSelector(m *policy.Match) selector {
	s := selector{methods: m.Methods, grpcMethods: m.GRPCMethods}
	for _, host := range m.Hosts {
		s.hosts = append(s.hosts, HostName(host))
	}
	for _, path := range slices.Sorted(slices.Values(m.Paths)) { // the order in the file means nothing
		s.paths = append(s.paths, newPattern(path))
	}
	slices.SortStableFunc(s.paths, func(a, b pattern) int { return len(b) - len(a) })
	for _, h := range m.Headers {
		s.headers = append(s.headers, policy.HeaderMatch{Name: textproto.CanonicalMIMEHeaderKey(h.Name), Values: h.Values})
	}
	networks := map[string]bool{}
	for _, ip := range m.IPs {
		networks[ip] = true
	}
	s.networks = keymap.New(networks, true)
	return s
}

// matches reports whether a rule applies to the request. A doubt never helps the client:
// the match holds if any server might read the request that way, and an exception only
// if all would.
func (in *reading[R]) matches(rule *Rule) bool {
	return in.mayMatch(&rule.match) && !slices.ContainsFunc(rule.exceptions, in.surelyMatches)
}

func (in *reading[R]) mayMatch(s *selector) bool {
	return anyOrNone(s.methods, in.target.hasMethod) &&
		anyOrNone(s.paths, in.mayBeUnder) &&
		anyOrNone(s.hosts, in.hasHost) &&
		anyOrNone(s.grpcMethods, in.target.calls) &&
		all(s.headers, in.mayHaveHeader) &&
		in.comesFrom(s.networks)
}

func (in *reading[R]) surelyMatches(s selector) bool {
	t := &in.target
	return anyOrNone(s.methods, func(m string) bool { return t.hasMethod(m) && t.Method == strings.ToUpper(t.Method) }) &&
		anyOrNone(s.paths, func(p pattern) bool { return in.plain && p.coversPlain(t.Path, true) }) &&
		anyOrNone(s.hosts, in.hasHost) &&
		anyOrNone(s.grpcMethods, func(m string) bool { return t.calls(m) && (t.Path == "" || in.plain) }) &&
		all(s.headers, in.surelyHasHeader) &&
		in.comesFrom(s.networks)
}

func anyOrNone[T any](items []T, matches func(T) bool) bool {
	return len(items) == 0 || slices.ContainsFunc(items, matches)
}

func all[T any](items []T, matches func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !matches(item) })
}

// hasMethod takes HEAD for GET, as routers do.
func (t *Target) hasMethod(method string) bool {
	return strings.EqualFold(t.Method, method) || method == http.MethodGet && strings.EqualFold(t.Method, http.MethodHead)
}

func (in *reading[R]) hasHost(pattern string) bool {
	if in.host == "" {
		in.host = HostName(in.target.Host)
	}
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return strings.HasSuffix(in.host, suffix)
	}
	return in.host == pattern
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

func (in *reading[R]) mayBeUnder(p pattern) bool {
	if in.plain {
		return p.coversPlain(in.target.Path, false)
	}
	if in.split == nil {
		in.split = split(in.target.Path, in.words)
	}
	return p.covers(in.split)
}

// pathValue returns the segment that a placeholder takes in the longest of the rule's
// paths that matches, or "" if servers might read different ones.
func (in *reading[R]) pathValue(rule *Rule, name string) (value string) {
	for _, p := range rule.match.paths {
		if !in.mayBeUnder(p) {
			continue
		}
		if in.plain {
			return plainValue(in.target.Path, p.indexOf(name))
		}
		text, aligned := p.value(in.split, p.indexOf(name))
		if text == "" || value != "" && text != value {
			return ""
		}
		if value = text; aligned {
			break
		}
	}
	return value
}

// mayHaveHeader also looks in a list, since a proxy may join a header's lines by commas.
func (in *reading[R]) mayHaveHeader(h policy.HeaderMatch) bool {
	lines := in.protocol.Header(in.request, h.Name)
	if len(lines) == 0 {
		return false
	}
	if len(lines) == 1 && len(lines[0]) < shortHeaderBytes && !strings.Contains(lines[0], ",") {
		return slices.Contains(h.Values, strings.TrimSpace(lines[0]))
	}
	if in.headerItems[h.Name] == nil {
		if in.headerItems == nil {
			in.headerItems = map[string]map[string]bool{}
		}
		in.headerItems[h.Name] = itemsOf(lines)
	}
	items := in.headerItems[h.Name]
	return slices.ContainsFunc(h.Values, func(value string) bool { return items[value] })
}

// itemsOf returns a header's lines, and what stands between their commas.
func itemsOf(lines []string) map[string]bool {
	items := map[string]bool{}
	for _, line := range lines {
		items[strings.TrimSpace(line)] = true
		for item := range strings.SplitSeq(line, ",") {
			items[strings.TrimSpace(item)] = true
		}
	}
	return items
}

// surelyHasHeader is not satisfied by a line that a client put beside a proxy's.
func (in *reading[R]) surelyHasHeader(h policy.HeaderMatch) bool {
	lines := in.protocol.Header(in.request, h.Name)
	return len(lines) > 0 && all(lines, func(line string) bool { return slices.Contains(h.Values, strings.TrimSpace(line)) })
}

func (in *reading[R]) comesFrom(networks *keymap.Map[bool]) bool {
	if networks == nil {
		return true
	}
	_, asSent := networks.NetworkOf(in.client())
	_, asCarried := networks.NetworkOf(carriedIPv4(in.client()))
	return asSent || asCarried
}
