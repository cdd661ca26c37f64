package replay

import (
	"cmp"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
)

// A Client is one sender of requests, and how it fares.
type Client struct {
	Name string
	// Denied counts its requests that the policy denies, and Before those that the baseline does.
	Requests, Denied, Before int64
}

// nobody is the client of a request that has none.
const nobody = -1

// A roster numbers the clients of a log. They are the log's own keys or, where
// those would mislead, the keys that the rules give.
type roster struct {
	by     string // the column or the source that names them
	names  []string
	counts []clientCounts
	ids    map[string]int // nil for the log's own keys
}

// A log has too few lines to overflow clientCounts.
type clientCounts struct{ requests, denied, before int32 }

// newRoster takes the rules' keys if the log has none, or if all the rules are keyed
// by one thing that is not the address, such as an API key.
func newRoster(log *trace.Trace, keyGiven bool, limiters []*limiter) *roster {
	var keyNames []string
	for _, l := range limiters {
		for i := range l.Rules {
			if !isGlobal(&l.Rules[i]) {
				keyNames = append(keyNames, l.KeyName(i))
			}
		}
	}
	keyNames = slices.Compact(keyNames)
	uniform := len(keyNames) == 1 && keyNames[0] != "ip" && keyNames[0] != log.Columns.Key
	if !keyGiven && len(keyNames) > 0 && (uniform || log.Columns.Key == "") {
		return &roster{by: keyNames[0], ids: map[string]int{}}
	}
	return &roster{by: log.Columns.Key, names: log.Keys, counts: make([]clientCounts, len(log.Keys))}
}

// identify returns the client of the row that the limiters have just decided.
func (r *roster) identify(row trace.Request, limiters []*limiter) int {
	if r.ids == nil {
		return int(row.Key)
	}
	for _, l := range limiters {
		for i := range l.checks {
			if check := &l.checks[i]; !isGlobal(&l.Rules[check.Rule]) {
				return r.id(check.Key)
			}
		}
	}
	return nobody
}

func (r *roster) id(name string) int {
	id, known := r.ids[name]
	if !known {
		id = len(r.names)
		r.ids[name], r.names, r.counts = id, append(r.names, name), append(r.counts, clientCounts{})
	}
	return id
}

func (r *roster) name(id int) string {
	if id == nobody {
		return ""
	}
	return r.names[id]
}

func (r *roster) count(id int, denied, before bool) {
	if id == nobody {
		return
	}
	c := &r.counts[id]
	if c.requests++; denied {
		c.denied++
	}
	if before {
		c.before++
	}
}

// list returns the clients that pass a test, the most denied first.
func (r *roster) list(keep func(clientCounts) bool) (clients []Client) {
	for id, c := range r.counts {
		if keep(c) {
			clients = append(clients, Client{r.names[id], int64(c.requests), int64(c.denied), int64(c.before)})
		}
	}
	slices.SortFunc(clients, mostDeniedFirst)
	return clients
}

func mostDeniedFirst(a, b Client) int {
	return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(b.Before, a.Before), cmp.Compare(a.Name, b.Name))
}
