package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/keymap"
)

// A HeaderMatch requires a header, or gRPC metadata, to have one of some values.
type HeaderMatch struct {
	// Name is in any letter case. Values are compared exactly.
	Name   string
	Values []string
}

// An Exception takes requests out of a Match. Its fields are those of a Match, and all
// that are set must match. A path matches only as it is written here, so that a client
// cannot dress up another one as it.
type Exception struct {
	Hosts, Methods, Paths, GRPCMethods []string

	Headers []HeaderMatch
	IPs     []string
}

// Match returns the Match with the same fields.
func (e Exception) Match() Match {
	return Match{Hosts: e.Hosts, Methods: e.Methods, Paths: e.Paths, GRPCMethods: e.GRPCMethods, Headers: e.Headers, IPs: e.IPs}
}

func readMatch(v value) Match {
	if !v.isMapping() && fold(v.node.Value) == "direct" {
		return Match{Direct: true}
	}
	var m Match
	readers := requestReaders(&m)
	readers["except"] = func(v value) { m.Except = list(v, readException) }
	readers["domain"] = func(v value) { m.Domain = v.text() }
	readers["descriptor"] = func(v value) { readDescriptor(v, &m) }
	readers["most_specific"] = func(v value) { m.MostSpecific = readSwitch(v) }
	v.read("{path: /v1/}, or the word direct", readers)
	return m
}

func readException(v value) Exception {
	var m Match
	v.read("{path: /healthz}", requestReaders(&m))
	return Exception{Hosts: m.Hosts, Methods: m.Methods, Paths: m.Paths, GRPCMethods: m.GRPCMethods, Headers: m.Headers, IPs: m.IPs}
}

// requestReaders read the fields that a match shares with its exceptions.
func requestReaders(m *Match) fields {
	upper := func(v value) string { return strings.ToUpper(v.text()) }
	lower := func(v value) string { return strings.ToLower(v.text()) }
	return fields{
		"host":        func(v value) { m.Hosts = list(v, lower) },
		"method":      func(v value) { m.Methods = list(v, upper) },
		"path":        func(v value) { m.Paths = list(v, value.text) },
		"grpc_method": func(v value) { m.GRPCMethods = list(v, value.text) },
		"header":      func(v value) { m.Headers = readHeaders(v) },
		"ip":          func(v value) { m.IPs = list(v, value.text) },
	}
}

func readHeaders(v value) (headers []HeaderMatch) {
	for _, e := range v.entries("{X-Tier: batch}", strings.ToLower) {
		e.value.check(validateHeaderName(e.key))
		headers = append(headers, HeaderMatch{e.key, list(e.value, value.text)})
	}
	if len(headers) == 0 {
		v.check(errors.New("no header is named; write one such as {X-Tier: batch}"))
	}
	return headers
}

func (m *Match) isHTTP() bool { return len(m.Methods)+len(m.Paths) > 0 }

// readsRequests reports whether m has a field that only an HTTP or gRPC request can match.
func (m *Match) readsRequests() bool {
	return m.isHTTP() || len(m.Hosts)+len(m.GRPCMethods)+len(m.Headers)+len(m.IPs)+len(m.Except) > 0
}

func (m *Match) validate() error {
	switch {
	case m.Direct && (m.readsRequests() || m.Domain != ""):
		return errors.New("a direct rule matches no request, and so takes no other field")
	case len(m.Descriptor) > 0 && m.Domain == "":
		return faultf("descriptor", "a descriptor needs the domain that Envoy sends; add domain")
	case m.Domain != "" && m.readsRequests():
		return faultf("domain", "domain is the Envoy rate limit domain, and cannot be mixed with host, method, path, grpc_method, header, ip or except; "+
			"for a host name write host")
	case m.isHTTP() && len(m.GRPCMethods) > 0:
		return faultf("grpc_method", "grpc_method cannot be mixed with method or path; write two rules")
	}
	return cmp.Or(
		within("host", validateEach(m.Hosts, validateHost)),
		within("method", validateEach(m.Methods, validateMethod)),
		within("path", validateEach(m.Paths, validatePath)),
		within("grpc_method", validateEach(m.GRPCMethods, validateGRPCMethod)),
		within("header", validateEach(m.Headers, HeaderMatch.validate)),
		within("ip", validateEach(m.IPs, validateNetwork)),
		within("except", validateEach(m.Except, m.validateException)),
		within("descriptor", validateEach(m.Descriptor, DescriptorEntry.validate)),
	)
}

func (m *Match) validateException(e Exception) error {
	switch excepted := e.Match(); {
	case !excepted.readsRequests():
		return errors.New("an empty exception would take out every request; give it a field, as in {path: /healthz}")
	case excepted.isHTTP() && len(m.GRPCMethods) > 0, len(e.GRPCMethods) > 0 && m.isHTTP():
		return errors.New("grpc_method cannot be mixed with method or path, so this exception would never apply")
	default:
		return excepted.validate()
	}
}

var (
	hostSyntax        = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)
	methodSyntax      = regexp.MustCompile(`^[A-Z][A-Z_-]*$`)
	grpcMethodSyntax  = regexp.MustCompile(`^/\w+(\.\w+)*/\w*$`)
	placeholderSyntax = regexp.MustCompile(`^\{[\w-]+\}$`)
	notInPath         = regexp.MustCompile(`[\pC?#\\]|%[[:xdigit:]]{2}|,\s*/|\s/`)
	headerValueSyntax = regexp.MustCompile(`^[^\s\p{Cc}](\P{Cc}*[^\s\p{Cc}])?$`)
)

func validateHost(host string) error {
	if _, err := netip.ParseAddr(host); err == nil || hostSyntax.MatchString(host) {
		return nil
	}
	return fmt.Errorf("%s is not a host; write one ASCII name with no scheme or port, such as api.example.com or *.example.com", quote(host))
}

func validateMethod(method string) error {
	if method == "ANY" || method == "ALL" || method == "*" {
		return fmt.Errorf("%s is not a method; to match every method, leave the field out", quote(method))
	}
	if !methodSyntax.MatchString(method) {
		return fmt.Errorf("%s is not a method; write one such as POST, or a list such as [GET, HEAD]", quote(method))
	}
	return nil
}

// validatePath refuses paths that would silently match no request.
func validatePath(p string) error {
	placeholders := map[string]bool{}
	for segment := range strings.SplitSeq(p, "/") {
		switch {
		case placeholders[segment]:
			return fmt.Errorf("%s has %s twice; give each its own name", quote(p), quote(segment))
		case placeholderSyntax.MatchString(segment):
			placeholders[segment] = true
		case strings.ContainsAny(segment, "*{^$") || strings.HasPrefix(segment, ":") && !strings.Contains(p, "://"):
			return fmt.Errorf("%s looks like a pattern of another router; write {name} for one whole segment, "+
				"and no wildcard at the end, since a path covers everything below it", quote(p))
		}
	}
	switch clean := path.Clean("/" + p); {
	case notInPath.MatchString(p) || strings.Contains(p, "://"):
		return fmt.Errorf("%s is not one plain path; leave out any host, query and %%-escapes, and write several as [/a, /b]", quote(p))
	case p != clean && (p != clean+"/" || clean == "/"):
		return fmt.Errorf("%s is not a clean path; did you mean %s?", quote(p), quote(clean))
	}
	return nil
}

func validateGRPCMethod(method string) error {
	if !grpcMethodSyntax.MatchString(method) {
		return fmt.Errorf("%s is not a gRPC method; write /package.Service/Method, or /package.Service/ for all of a service", quote(method))
	}
	return nil
}

func validateHeaderName(name string) error {
	if !tokenSyntax.MatchString(name) {
		return fmt.Errorf("%s is not a header's name; write one such as {X-Tier: batch}, with a space after the colon", quote(name))
	}
	return nil
}

// validate does not quote the values, which may be secrets.
func (h HeaderMatch) validate() error {
	if len(h.Values) == 0 || slices.ContainsFunc(h.Values, func(v string) bool { return !headerValueSyntax.MatchString(v) }) {
		return fmt.Errorf("%s needs a value that a header can have: one line of text, with no space around it", quote(h.Name))
	}
	return validateHeaderName(h.Name)
}

func validateNetwork(text string) error {
	if _, ok := keymap.ParseNetwork(text); !ok {
		return fmt.Errorf("%s is not an address or a network; write one such as 10.0.0.0/8, or a list such as [192.0.2.7, \"2001:db8::/32\"]", quote(text))
	}
	return nil
}

func (e DescriptorEntry) validate() error {
	if e.Key == "" {
		return errors.New("an entry needs a key, as in {key: remote_address}")
	}
	return nil
}

func (f *facts) addConditions(m *Match) {
	addUnlessDefault(f, "direct", m.Direct, false)
	for _, h := range m.Headers {
		f.add("header", append([]string{strings.ToLower(h.Name)}, slices.Compact(slices.Sorted(slices.Values(h.Values)))...)...)
	}
	for _, text := range m.IPs {
		if network, ok := keymap.ParseNetwork(text); ok {
			text = network.String()
		}
		f.add("ip", text)
	}
	for _, e := range m.Except {
		var inner facts
		inner.addMatch(new(e.Match()))
		slices.Sort(inner.lines)
		f.add("except", slices.Compact(inner.lines)...)
	}
}
