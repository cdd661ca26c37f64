package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSettleFromIsASumOfWeightedTerms(t *testing.T) {
	total, header := Source{FromResponse, "usage.total_tokens"}, Source{FromResponseHeader, "X-Cost"}
	for text, want := range map[string][]CostTerm{
		"response:usage.total_tokens":                                                 {{From: total}},
		"{response: usage.total_tokens}":                                              {{From: total}},
		"{from: response-header:X-Cost, weight: 1e6}":                                 {{header, 1e6}},
		"[response:usage.total_tokens, {from: response-header:X-Cost, weight: -0.9}]": {{From: total}, {header, -0.9}},
	} {
		file := ruleWith("cost: 1", "settle_from: "+text)
		if got := mustParse(t, file).Rules[0].SettleFrom; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
		if err := checkWithSchema(t, compileSchema(t, ""), file); err != nil && !strings.HasPrefix(text, "{response") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestSettleFromNamesWhatIsWrong(t *testing.T) {
	for fields, want := range map[string]string{
		"header:X-Cost":                                 "response-header",
		"response":                                      "write its path with dots",
		"response:$.usage":                              "write its path with dots",
		"response:choices[0].tokens":                    "choices.0.tokens",
		"response-header:X Cost":                        "not a header's name",
		"response:a + 5*response:b":                     "write a sum as a list",
		"{weight: 2}":                                   "response:FIELD",
		"{from: response:a, weight: 0}":                 "cannot be 0",
		"{from: response:a, weight: NaN}":               "not a weight",
		"{from: response:a, weight: 1e13}":              "a weight must be from",
		"{from: response:a, weight: -1}":                "no weight is positive",
		"[response-header:A, response-header:a]":        "in the sum twice",
		"[response-header:A, response:a]":               "add a cost, such as cost: 4k, or a cost_from",
		"response:a; match: {domain: edge}":             "never sees the response",
		"response:a; match: {grpc_method: /shop.Cart/}": "call Settle in the handler",
	} {
		_, err := Parse([]byte(ruleWith(strings.Split("settle_from: "+fields, "; ")...)))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || !strings.Contains(got, "settle_from") {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestCountIsRefusedInARuleForEnvoy(t *testing.T) {
	_, err := Parse([]byte(ruleWith("match: {domain: edge}", "count: {only: 401}")))
	if !strings.Contains(fmt.Sprint(err), "remove count") {
		t.Errorf("got %v", err)
	}
}
