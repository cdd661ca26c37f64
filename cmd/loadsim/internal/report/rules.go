package report

import "github.com/weir/weir/sim"

// A ruleJSON is a rule under the exact limiter, and so the same at every point of a sweep.
type ruleJSON struct {
	Name        string    `json:"name"`
	Matched     int64     `json:"matched"`
	Keys        int64     `json:"keys"`
	ExactDenied int64     `json:"exact_denied"`
	KeysDenied  int64     `json:"keys_denied"`
	TopKeys     []keyJSON `json:"top_keys"`
}

type keyJSON struct {
	Key      string  `json:"key"`
	Denied   int64   `json:"denied"`
	Requests int64   `json:"requests"`
	FirstMS  float64 `json:"first_ms"`
	LastMS   float64 `json:"last_ms"`
}

func rulesJSON(result *sim.Result) (rules []ruleJSON) {
	for _, rule := range result.Rules {
		out := ruleJSON{
			Name: rule.Name, Matched: rule.Matched, Keys: rule.Keys,
			ExactDenied: rule.ExactDenials.Count, KeysDenied: rule.LimitedKeys, TopKeys: []keyJSON{},
		}
		for _, key := range rule.TopKeys {
			d := key.ExactDenials
			out.TopKeys = append(out.TopKeys, keyJSON{key.Key, d.Count, key.Requests, milliseconds(d.First), milliseconds(d.Last)})
		}
		rules = append(rules, out)
	}
	return rules
}
