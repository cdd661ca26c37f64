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
)

var (
	hostSyntax       = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)
	methodSyntax     = regexp.MustCompile(`^[A-Z][A-Z_-]*$`)
	grpcMethodSyntax = regexp.MustCompile(`^/\w+(\.\w+)*/\w*$`)
	tokenSyntax      = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$") // RFC 9110, section 5.6.2
	wordSyntax       = regexp.MustCompile(`^[^\s\pC,]+$`)
	notInPath        = regexp.MustCompile(`[\pC?#\\]|%[[:xdigit:]]{2}|,\s*/|\s/`)
)

// validateRequestFields checks the fields that the HTTP and gRPC layers read.
func (r *Rule) validateRequestFields() error {
	return cmp.Or(
		within("match", r.Match.validate()),
		within("key", r.validateKey()),
		within("on_missing_key", checkChoice(r.OnMissingKey, "action", missingKeyActions())),
		within("plan_from", r.validatePlanFrom()),
		within("limits_from", r.LimitsFrom.validateForValue()),
		within("cost", validateCost(r.Cost)),
		within("cost_from", r.CostFrom.validateForValue()),
		within("settle_from", r.validateSettleFrom()),
		within("count", r.Count.validate()),
	)
}

func validateEach[T any](items []T, validate func(T) error) error {
	for i, item := range items {
		if err := validate(item); err != nil {
			return within(indexField(i), err)
		}
	}
	return nil
}

func (m *Match) validate() error {
	http, grpc := len(m.Methods)+len(m.Paths) > 0, len(m.GRPCMethods) > 0
	switch {
	case len(m.Descriptor) > 0 && m.Domain == "":
		return faultf("descriptor", "a descriptor needs the domain that Envoy sends; add domain")
	case m.Domain != "" && (http || grpc || len(m.Hosts) > 0):
		return faultf("domain", "domain is the Envoy rate limit domain, and cannot be mixed with host, method, path or grpc_method; for a host name write host")
	case http && grpc:
		return faultf("grpc_method", "grpc_method cannot be mixed with method or path; write two rules")
	}
	return cmp.Or(
		within("host", validateEach(m.Hosts, validateHost)),
		within("method", validateEach(m.Methods, validateMethod)),
		within("path", validateEach(m.Paths, validatePath)),
		within("grpc_method", validateEach(m.GRPCMethods, validateGRPCMethod)),
		within("descriptor", validateEach(m.Descriptor, DescriptorEntry.validate)),
	)
}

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
	clean := path.Clean("/" + p)
	switch {
	case strings.ContainsAny(p, "*{^$") || strings.Contains(p, "/:"):
		return fmt.Errorf("%s looks like a pattern; write only its fixed start, which covers everything below it", quote(p))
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

func (e DescriptorEntry) validate() error {
	if e.Key == "" {
		return errors.New("an entry needs a key, as in {key: remote_address}")
	}
	return nil
}

func (r *Rule) validateKey() error {
	if len(r.Key) > 0 && r.Match.Domain != "" {
		return errors.New("the descriptor's values are the key of a rule that matches a domain; remove key")
	}
	if len(r.Key) > 1 && slices.Contains(r.Key, Source{Kind: FromGlobal}) {
		return errors.New("global is one key for all requests, and cannot be part of a list; remove it or the rest")
	}
	return validateEach(r.Key, Source.validate)
}

func (s Source) validate() error {
	var syntax *regexp.Regexp
	switch s.Kind {
	case FromIP, FromBearer, FromGlobal:
		if s.Name != "" {
			return fmt.Errorf("%s takes no name; write just %[1]s", s.Kind)
		}
		return nil
	case FromHeader, FromCookie:
		syntax = tokenSyntax
	case FromJWT, FromQuery, FromFunc:
		syntax = wordSyntax
	default:
		return unknown(string(s.Kind), "source", sourceKinds())
	}
	if s.Name == "" {
		return fmt.Errorf("%s needs a name; write %[1]s:NAME", s.Kind)
	}
	if !syntax.MatchString(s.Name) {
		return fmt.Errorf("%s is not one %s name; write several sources as a list, such as [ip, header:X-User]", quote(s.Name), s.Kind)
	}
	return nil
}

// validateForValue checks the optional source of a plan, a cost or limits.
func (s Source) validateForValue() error {
	if s == (Source{}) {
		return nil
	}
	if s.Kind != FromJWT && s.Kind != FromHeader && s.Kind != FromFunc {
		return fmt.Errorf("%s cannot supply this; use jwt:CLAIM, header:NAME or func:NAME", quote(s.String()))
	}
	return s.validate()
}

func (r *Rule) validatePlanFrom() error {
	if r.PlanFrom != (Source{}) && len(r.Plans) == 0 {
		return errors.New("the rule has no plans to choose from; add plans")
	}
	return r.PlanFrom.validateForValue()
}

func validateCost(cost int64) error {
	if cost < 0 || cost > MaxCount {
		return fmt.Errorf("the cost must be from 1 to %d", int64(MaxCount))
	}
	return nil
}

func (f StatusFilter) validate() error {
	if len(f.Only) > 0 && len(f.Except) > 0 {
		return errors.New("only and except cannot be used together; keep one")
	}
	return cmp.Or(
		within("only", validateEach(f.Only, StatusRange.validate)),
		within("except", validateEach(f.Except, StatusRange.validate)),
	)
}

func (r StatusRange) validate() error {
	if r.Min < minStatus || r.Max > maxStatus || r.Min > r.Max {
		return fmt.Errorf("statuses run upward from %d to %d, not from %d to %d", minStatus, maxStatus, r.Min, r.Max)
	}
	return nil
}
