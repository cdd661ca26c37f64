package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	tokenSyntax = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$") // RFC 9110, section 5.6.2
	wordSyntax  = regexp.MustCompile(`^[^\s\pC,]+$`)
	// bodyFieldSyntax leaves out JSONPath's "$.", but not names such as ctl00$User.
	bodyFieldSyntax = regexp.MustCompile(`^[_$@]*[\pL\pN][\pL\pM\pN_$@:-]*(\.[_$@]*[\pL\pN][\pL\pM\pN_$@:-]*)*$`)
)

// validateRequestFields checks the fields that the HTTP and gRPC layers read.
func (r *Rule) validateRequestFields() error {
	return cmp.Or(
		within("match", r.Match.validate()),
		r.validateDirect(),
		within("key", r.validateKey()),
		within("on_missing_key", checkChoice(r.OnMissingKey, "action", missingKeyActions())),
		within("plan_from", r.validatePlanFrom()),
		within("limits_from", r.LimitsFrom.validateForValue()),
		within("cost", validateCost(r.Cost)),
		within("cost_from", r.validateCostFrom()),
		within("settle_from", r.validateSettleFrom()),
		within("count", r.validateCount()),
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

// validateDirect refuses the fields that only a request could give effect to.
func (r *Rule) validateDirect() error {
	if !r.Match.Direct {
		return nil
	}
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"key", len(r.Key) > 0}, {"on_missing_key", r.OnMissingKey != ""},
		{"plan", r.Plan != ""}, {"plan_from", r.PlanFrom != Source{}}, {"limits_from", r.LimitsFrom != Source{}},
		{"cost", r.Cost != 0}, {"cost_from", r.CostFrom != Source{}}, {"settle_from", len(r.SettleFrom) > 0},
		{"count", len(r.Count.Only)+len(r.Count.Except) > 0},
	} {
		if field.set {
			return faultf(field.name, "the code that calls a direct rule gives its key, plan and cost; remove %s", field.name)
		}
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
	return cmp.Or(validateEach(r.Key, Source.validate), validateEach(r.Key, r.Match.supplies))
}

// supplies checks that the requests of m have what a source reads: a body, or a placeholder
// in every path.
func (m *Match) supplies(s Source) error {
	if s.Kind == FromBody && m.Domain != "" {
		return errors.New("a rule that matches a domain never sees the body; put the value in a descriptor entry, and use header:KEY")
	}
	if s.Kind == FromBody && len(m.GRPCMethods) > 0 {
		return errors.New("a gRPC message is neither JSON nor a form; read it in a function, and use func:NAME")
	}
	if s.Kind == FromPath && placeholderSyntax.MatchString(s.Name) {
		return fmt.Errorf("%s has braces; did you mean %s?", quote(s.String()), quote("path:"+strings.Trim(s.Name, "{}")))
	}
	lacks := func(path string) bool { return !strings.Contains(path, "{"+s.Name+"}") }
	if s.Kind == FromPath && (len(m.Paths) == 0 || slices.ContainsFunc(m.Paths, lacks)) {
		return fmt.Errorf("%s needs the segment %s in every path of match, as in /v1/orgs/{org}", quote(s.String()), quote("{"+s.Name+"}"))
	}
	return nil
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
	case FromBody:
		if len(s.Name) > maxFieldPathLen || !bodyFieldSyntax.MatchString(s.Name) {
			return fmt.Errorf("%s is not one field; write its path with dots, such as body:email or body:user.email, also for a form's user[email]", quote(s.String()))
		}
		return nil
	case FromJWT, FromQuery, FromPath, FromFunc:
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
		return fmt.Errorf("%s cannot supply this; use jwt:CLAIM, header:NAME or func:NAME, or for a cost also body:FIELD", quote(s.String()))
	}
	return s.validate()
}

func (r *Rule) validateCostFrom() error {
	if r.CostFrom.Kind == FromBody {
		return cmp.Or(r.CostFrom.validate(), r.Match.supplies(r.CostFrom))
	}
	return r.CostFrom.validateForValue()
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
