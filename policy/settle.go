package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A CostTerm is one number in a response, and what each unit of it costs.
type CostTerm struct {
	// From is of the kind FromResponse or FromResponseHeader.
	From Source
	// Weight may be a fraction, or negative for a discount. Zero means 1.
	Weight float64
}

// The kinds of source that a CostTerm can have. They serve no other field.
const (
	// FromResponse is a field of a JSON or event-stream body. Its name is a path
	// with dots, such as usage.total_tokens.
	FromResponse       SourceKind = "response"
	FromResponseHeader SourceKind = "response-header"
)

const (
	maxCostTerms    = 16
	maxWeight       = 1e12
	maxFieldPathLen = 200
)

var (
	fieldPathSyntax = regexp.MustCompile(`^[\pL\pN_@-]+(\.[\pL\pN_@-]+)*$`)
	weightSyntax    = regexp.MustCompile(`^-?\d*\.?\d+([eE][+-]?\d+)?$`)
)

func responseKinds() []SourceKind { return []SourceKind{FromResponse, FromResponseHeader} }

func readCostTerm(v value) CostTerm {
	var t CostTerm
	readFrom := func(v value) { t.From = scalar(v, parseResponseSource) }
	if !v.isMapping() {
		readFrom(v)
		return t
	}
	// YAML sees "response: usage.total_tokens", with its space, as a mapping.
	if pair := v.node.Content; len(pair) == 2 && slices.Contains(responseKinds(), SourceKind(pair[0].Value)) {
		return CostTerm{From: Source{SourceKind(pair[0].Value), v.child(pair[1], v.line).text()}}
	}
	v.read("{from: response:usage.output_tokens, weight: 5}", fields{
		"from":   readFrom,
		"weight": func(v value) { t.Weight = scalar(v, parseWeight) },
	})
	return t
}

func parseResponseSource(s string) (Source, error) {
	if strings.ContainsAny(s, "+*,") {
		return Source{}, fmt.Errorf("%s is not one source; write a sum as a list, such as [response:usage.input_tokens, {from: response:usage.output_tokens, weight: 5}]", quote(s))
	}
	word, name, _ := strings.Cut(s, ":")
	kind, err := parseChoice(word, "source", responseKinds())
	return Source{Kind: kind, Name: strings.TrimSpace(name)}, err
}

func parseWeight(s string) (float64, error) {
	weight, err := strconv.ParseFloat(s, 64)
	switch {
	case err != nil || !weightSyntax.MatchString(s):
		return 0, fmt.Errorf("%s is not a weight; write a number such as 5 or 0.25", quote(s))
	case weight == 0:
		return 0, errors.New("this cannot be 0; to charge nothing for the field, remove it from the list")
	}
	return weight, nil
}

func (r *Rule) validateSettleFrom() error {
	switch terms := r.SettleFrom; {
	case len(terms) == 0:
		return nil
	case r.Match.Domain != "":
		return errors.New("a rule that matches a domain never sees the response; have Envoy report the cost in hits_addend")
	case len(r.Match.GRPCMethods) > 0:
		return errors.New("the cost cannot be read from a gRPC response; call Settle in the handler")
	case len(terms) > maxCostTerms:
		return fmt.Errorf("a sum has at most %d terms", maxCostTerms)
	case !slices.ContainsFunc(terms, func(t CostTerm) bool { return t.Weight >= 0 }):
		return errors.New("no weight is positive, so no response would cost anything")
	}
	seen := map[Source]bool{}
	return cmp.Or(validateEach(r.SettleFrom, func(t CostTerm) error {
		if seen[t.source()] {
			return fmt.Errorf("%s is in the sum twice; list it once, with a weight", quote(t.From.String()))
		}
		seen[t.source()] = true
		return t.validate()
	}), r.validateEstimate())
}

// validateEstimate refuses a rule under which a client that hangs up before the usage in
// a body, or asks for none, would pay the default cost of 1.
func (r *Rule) validateEstimate() error {
	inBody := func(t CostTerm) bool { return t.From.Kind == FromResponse }
	if r.Cost != 0 || r.CostFrom.Kind != "" || !slices.ContainsFunc(r.SettleFrom, inBody) {
		return nil
	}
	return errors.New("a response that shows no usage is charged the rule's estimate, and this rule has none; " +
		"add a cost, such as cost: 4k, or a cost_from, that covers an expensive request")
}

// validateCount refuses a count that nothing would apply.
func (r *Rule) validateCount() error {
	if r.Match.Domain != "" && len(r.Count.Only)+len(r.Count.Except) > 0 {
		return errors.New("a rule that matches a domain never sees the response, so every request would stay charged; remove count")
	}
	return r.Count.validate()
}

func (t CostTerm) validate() error {
	switch kind, name := t.From.Kind, t.From.Name; {
	case !slices.Contains(responseKinds(), kind):
		return errors.New("a cost is settled from response:FIELD or response-header:NAME; give one")
	case kind == FromResponseHeader && !tokenSyntax.MatchString(name):
		return fmt.Errorf("%s is not a header's name; write one such as response-header:X-Cost", quote(name))
	case kind == FromResponse && (len(name) > maxFieldPathLen || !fieldPathSyntax.MatchString(name)):
		return fmt.Errorf("%s is not a field; write its path with dots, such as response:usage.total_tokens or response:choices.0.tokens", quote(name))
	case !(math.Abs(t.Weight) <= maxWeight): // also refuses NaN
		return fmt.Errorf("a weight must be from %g to %g", -maxWeight, maxWeight)
	}
	return nil
}

// source returns the one spelling of t.From.
func (t CostTerm) source() Source {
	if t.From.Kind == FromResponseHeader {
		t.From.Name = strings.ToLower(t.From.Name)
	}
	return t.From
}

func (f *facts) addSettleFrom(terms []CostTerm) {
	for _, t := range terms {
		f.add("settle_from", t.source().String(), fmt.Sprint(cmp.Or(t.Weight, 1)))
	}
}
