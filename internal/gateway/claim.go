package gateway

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// claim returns the value of a jwt: source, or nil. Of several valid tokens, those that have
// the claim must agree: the backend might act on one while another is charged.
func (in *reading[R]) claim(from *source) (value any) {
	if in.tokens.ambiguous {
		in.complain("The request has more than one token in one place, or one that is not escaped.")
		return nil
	}
	for _, claims := range in.tokens.valid() {
		switch found := findClaim(claims, from.Name); {
		case value == nil:
			value = found
		case found != nil && !slices.Equal(claimTexts(found), claimTexts(value)):
			in.complain("The request has two valid tokens that differ in the " + from.Name + " claim.")
		}
	}
	return value
}

// findClaim returns the claim of a name or, failing that, of a path such as "org.id".
func findClaim(claims map[string]any, name string) any {
	if value := claims[name]; value != nil {
		return value
	}
	if outer, inner, nested := strings.Cut(name, "."); nested {
		if object, ok := claims[outer].(map[string]any); ok {
			return findClaim(object, inner)
		}
	}
	return nil
}

// claimText returns a claim as text, or "" if it is an array, an object or absent.
func claimText(claim any) string {
	switch value := claim.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(value)
	}
	return ""
}

// claimTexts returns the items of an array, or any other claim as the only one.
func claimTexts(claim any) (texts []string) {
	switch items := claim.(type) {
	case []string:
		return items
	case []any:
		for _, item := range items {
			texts = append(texts, claimText(item))
		}
		return texts
	}
	return []string{claimText(claim)}
}
