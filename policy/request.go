package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Match selects requests. Every field that is set must match, and a list
// matches when any of its items does. The zero Match selects every HTTP request
// and gRPC call, but no Envoy descriptor.
//
// The HTTP, gRPC and Envoy fields cannot be mixed, except that Hosts may
// accompany GRPCMethods. Headers, IPs and Except go with HTTP and gRPC alike.
type Match struct {
	// Hosts are names or addresses without a port, in any letter case.
	// "*.example.com" stands for every name below example.com.
	Hosts []string
	// Methods are HTTP methods, in upper case.
	Methods []string
	// Paths are clean, decoded paths. Each covers itself and everything below
	// it, by whole segments: "/v1" and "/v1/" cover /v1 and /v1/x, not /v10.
	// A segment written "{name}" stands for any one segment.
	Paths []string
	// GRPCMethods are full names, "/package.Service/Method", or whole
	// services, "/package.Service/".
	GRPCMethods []string
	// Headers must all match.
	Headers []HeaderMatch
	// IPs are addresses or networks, such as "10.0.0.0/8", that hold the client.
	IPs []string
	// Except lists requests to leave out. Any one of them is enough.
	Except []Exception
	// Direct selects no request: only Go code that calls the rule applies it.
	// It takes no other field.
	Direct bool
	// Domain is the domain of a request to Envoy's rate limit service.
	Domain string
	// Descriptor lists all the entries of an Envoy descriptor, in order. It
	// needs a Domain. Empty selects every descriptor of the domain.
	Descriptor []DescriptorEntry
	// MostSpecific makes the rule compete with the others of its Domain that say
	// so, of which at most one applies to a descriptor. Entry by entry, the exact
	// value wins, then the first wildcard, then the key alone. In such a rule a
	// "*" in a value stands for any text. One with no Descriptor takes what is left.
	MostSpecific bool
	// SharedEntries are indexes into Descriptor of wildcards whose values are
	// counted together.
	SharedEntries []int
}

// A DescriptorEntry matches one entry of an Envoy descriptor.
type DescriptorEntry struct {
	Key string
	// Value is the value that the entry must have. Empty means any.
	Value string
}

// A Source says where in a request a value is found. The zero Source is "not set".
type Source struct {
	Kind SourceKind
	// Name is the header, claim, parameter, cookie, placeholder, field or function.
	// The other kinds take none.
	Name string
}

// A SourceKind is a part of a request.
type SourceKind string

// The kinds of source. All can make a key. A plan, a cost or limits come only
// from a header, a claim or a function, and a cost also from the body.
const (
	FromIP     SourceKind = "ip"     // the client's address
	FromHeader SourceKind = "header" // an HTTP header, or gRPC metadata
	FromBearer SourceKind = "bearer" // the bearer token, unverified
	FromJWT    SourceKind = "jwt"    // a claim of a verified token
	FromQuery  SourceKind = "query"  // a query parameter
	FromCookie SourceKind = "cookie" // a cookie
	FromPath   SourceKind = "path"   // a {name} segment of the matched path, in lower case
	FromBody   SourceKind = "body"   // a field of a JSON or form body, as a path with dots
	FromGlobal SourceKind = "global" // the same value for every request
	FromFunc   SourceKind = "func"   // a Go function that the program supplies by name
)

func sourceKinds() []SourceKind {
	return []SourceKind{FromIP, FromHeader, FromBearer, FromJWT, FromQuery, FromCookie, FromPath, FromBody, FromGlobal, FromFunc}
}

// String returns s as a file spells it, such as "ip" or "header:X-API-Key".
func (s Source) String() string {
	if s.Name == "" {
		return string(s.Kind)
	}
	return string(s.Kind) + ":" + s.Name
}

// ParseSource reads a source as a file spells it, such as "cookie:session".
func ParseSource(s string) (Source, error) {
	source, err := parseSource(s)
	if err == nil {
		err = source.validate()
	}
	return source, err
}

func parseSource(s string) (Source, error) {
	word, name, _ := strings.Cut(s, ":")
	kind, err := parseChoice(word, "source", sourceKinds())
	return Source{Kind: kind, Name: strings.TrimSpace(name)}, err
}

// A MissingKeyAction says what happens to a request that lacks a part of its key.
type MissingKeyAction string

// The actions on a missing key. The empty string means MissingKeyReject.
const (
	MissingKeyReject MissingKeyAction = "reject" // answer 401
	MissingKeyIP     MissingKeyAction = "ip"     // use the client's address as the key
	MissingKeySkip   MissingKeyAction = "skip"   // do not apply the rule
)

func missingKeyActions() []MissingKeyAction {
	return []MissingKeyAction{MissingKeyReject, MissingKeyIP, MissingKeySkip}
}

// A StatusFilter selects HTTP statuses. At most one of its fields is set; the
// zero StatusFilter selects all.
type StatusFilter struct {
	Only   []StatusRange
	Except []StatusRange
}

// Includes reports whether f selects the status.
func (f StatusFilter) Includes(status int) bool {
	holds := func(r StatusRange) bool { return r.Min <= status && status <= r.Max }
	if len(f.Only) > 0 {
		return slices.ContainsFunc(f.Only, holds)
	}
	return !slices.ContainsFunc(f.Except, holds)
}

// A StatusRange is the HTTP statuses from Min to Max, both included.
type StatusRange struct {
	Min, Max int
}

const (
	minStatus = 100
	maxStatus = 599
)

var statusSyntax = regexp.MustCompile(`^(?:\d[xX]{2}|\d{3}(?: *- *\d{3})?)$`)

// parseStatusRange reads "304", "5xx" or "500-504".
func parseStatusRange(s string) (StatusRange, error) {
	if !statusSyntax.MatchString(s) {
		return StatusRange{}, fmt.Errorf("%s is not a status; write 304, 5xx or 500-504", quote(s))
	}
	s = strings.ToLower(s)
	// The syntax leaves three digits at each end, so neither conversion fails.
	first, _ := strconv.Atoi(strings.ReplaceAll(s[:3], "x", "0"))
	last, _ := strconv.Atoi(strings.ReplaceAll(s[len(s)-3:], "x", "9"))
	return StatusRange{Min: first, Max: last}, nil
}
