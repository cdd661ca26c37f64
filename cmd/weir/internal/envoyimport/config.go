package envoyimport

import (
	"strings"
	"unicode/utf8"
)

// This file is the grammar of that service's files.

type domain struct {
	place
	name        string
	descriptors []*descriptor
}

type descriptor struct {
	place
	key, value            string
	limit                 *rateLimit // nil if there is none
	shadow, quota, shared bool
	descriptors           []*descriptor
}

type rateLimit struct {
	place
	name      string
	unlimited bool
	count     uint32
	period    string // as a policy spells it
	replaces  []reference
}

// A reference is the name of a rateLimit.
type reference struct {
	place
	name string
}

func readFile(path string, notes *notes) (*domain, error) {
	doc := &document{file: path, notes: notes}
	root, err := doc.load()
	if err != nil {
		return nil, err
	}
	d := &domain{place: root.place}
	if !root.isNull() {
		root.read(fields{
			"domain":      func(v value) { d.place, d.name = v.place, v.text() },
			"descriptors": func(v value) { d.descriptors = readDescriptors(v) },
		})
	}
	if root.place = d.place; d.name == "" {
		root.failf("the file needs a domain")
	} else if !canBeWritten(d.name) {
		root.failf("a policy cannot have the domain %.70q; remove the spaces around it, here and in Envoy", d.name)
	}
	return d, doc.fault
}

// canBeWritten reports whether a policy, which trims its text, would keep s as it is.
func canBeWritten(s string) bool { return s == strings.TrimSpace(s) && utf8.ValidString(s) }

func readDescriptors(v value) (all []*descriptor) {
	for _, item := range v.items() {
		all = append(all, readDescriptor(item))
	}
	return all
}

func readDescriptor(v value) *descriptor {
	d := &descriptor{place: v.place}
	share := v
	forMetrics := func(field string) func(value) {
		return func(v value) {
			if v.isOn() {
				v.notef("%s is left out: Weir's metrics are by rule, and weir top lists the keys", field)
			}
		}
	}
	v.read(fields{
		"key":             func(v value) { d.key = v.text() },
		"value":           func(v value) { d.value = v.text() },
		"rate_limit":      func(v value) { d.limit = readRateLimit(v) },
		"descriptors":     func(v value) { d.descriptors = readDescriptors(v) },
		"shadow_mode":     func(v value) { d.shadow = v.isOn() },
		"quota_mode":      func(v value) { d.quota = v.isOn() },
		"share_threshold": func(v value) { share, d.shared = v, v.isOn() },
		"detailed_metric": forMetrics("detailed_metric"),
		"value_to_metric": forMetrics("value_to_metric"),
		"metadata":        func(v value) { v.notef("metadata is left out: Weir sends Envoy no dynamic metadata") },
	})
	switch {
	case d.key == "":
		v.failf("the descriptor needs a key")
	case d.shared && !strings.Contains(d.key+d.value, "*"):
		share.failf("share_threshold pools the values of a wildcard; it needs a * in the value")
	case strings.Contains(d.key, "*"):
		v.notef("the * in the key %.70q is plain text now: only values have wildcards", d.key)
		d.shared = d.shared && strings.Contains(d.value, "*")
	}
	if d.limit == nil && d.shadow {
		v.notef("shadow_mode is left out: it acts only beside a rate_limit, and nested descriptors do not inherit it")
	}
	if d.limit == nil && d.quota {
		v.notef("quota_mode is left out: it acts only beside a rate_limit, and nested descriptors do not inherit it")
	}
	return d
}

func readRateLimit(v value) *rateLimit {
	if v.isNull() {
		return nil
	}
	var (
		l        = &rateLimit{place: v.place}
		unit     = v
		unitName string
		counted  bool
	)
	v.read(fields{
		"unit":              func(v value) { unit, unitName = v, v.text() },
		"requests_per_unit": func(v value) { counted, l.count = !v.isNull(), v.count() },
		"unlimited":         func(v value) { l.unlimited = v.isOn() },
		"name":              func(v value) { l.name = v.text() },
		"replaces":          func(v value) { l.replaces = readReplaces(v) },
	})
	switch l.period = periodOf(unitName); {
	case l.unlimited && l.period != "":
		unit.failf("an unlimited rate_limit cannot have a unit; remove one or the other")
	case l.unlimited && (counted || unitName != ""):
		v.notef("requests_per_unit and unit are left out, as the limit is unlimited")
	case l.unlimited:
	case l.period == "":
		unit.failf("the unit is %.70q; it must be second, minute, hour, day, week, month or year", unitName)
	case !counted:
		v.notef("there is no requests_per_unit, so this refuses every request, as it does in that service")
	case l.period == "week":
		unit.notef("the week begins on Monday at 00:00 UTC now; in that service it begins on Thursday")
	}
	for _, r := range l.replaces {
		if v.place = r.place; r.name == l.name {
			v.failf("the limit %.70q cannot replace itself", l.name)
		}
	}
	return l
}

// periodOf returns a unit as a policy spells it, or "". A policy's month would follow
// the calendar.
func periodOf(unit string) string {
	return map[string]string{
		"second": "s", "minute": "min", "hour": "hour", "day": "day", "week": "week", "month": "30d", "year": "365d",
	}[strings.ToLower(unit)]
}

func readReplaces(v value) (all []reference) {
	for _, item := range v.items() {
		r := reference{place: item.place}
		item.read(fields{"name": func(v value) { r.name = v.text() }})
		if r.name == "" {
			item.failf("an item of replaces needs a name")
		}
		all = append(all, r)
	}
	return all
}
