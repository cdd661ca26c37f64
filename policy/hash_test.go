package policy

import (
	"reflect"
	"slices"
	"testing"
)

func TestHashIgnoresOrder(t *testing.T) {
	p := everyField()
	slices.Reverse(p.Rules[0].Limits)
	slices.Reverse(p.Rules[0].Match.Hosts)
	slices.Reverse(p.Rules[0].Count.Except)
	slices.Reverse(p.Rules[0].Match.Except)
	slices.Reverse(p.Rules[0].Match.Headers[0].Values)
	slices.Reverse(p.Rules)
	if got, want := p.Hash(), everyField().Hash(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHashIgnoresDefaultsSpelledOut(t *testing.T) {
	short := mustParse(t, ruleWith("limits: [10/s, {rate: 9/day, algorithm: fixed-window}]"))
	long := mustParse(t, ruleWith(
		"limits: [{rate: 10/1000ms, burst: 10, algorithm: token-bucket}, {rate: 9/24h, algorithm: fixed-window, zone: UTC}]",
		"tolerance: 5%", "on_breach: reject", "on_outage: local", "queue: {wait: 5s, depth: 100}",
		"match: {}", "key: ip", "on_missing_key: reject", "cost: 1", "plans:", "overrides:"))
	if short.Hash() != long.Hash() {
		t.Errorf("hashes differ: %s and %s", short.Hash(), long.Hash())
	}
}

func TestHashSeesOrderAndNamesThatMatter(t *testing.T) {
	seen := map[string]string{}
	for _, fields := range [][]string{
		{"cost: 1"}, {"tolerance: 0"}, {"max_wait: 0"},
		{"match: direct"}, {"match: {path: /a}"}, {"match: {except: {path: /a}}"},
		{"match: {except: {path: /a, method: GET}}"}, {"match: {except: [{path: /a}, {method: GET}]}"},
		{"key: [ip, bearer]"}, {"key: [bearer, ip]"},
		{"match: {domain: d, descriptor: [a, b]}"}, {"match: {domain: d, descriptor: [b, a]}"},
		{"plans: {a: 1/s}"}, {"plans: {b: 1/s}"}, {"plans: {a: 0}"}, {"plans: {a: unlimited}"},
		{"plans: {a: 1/s, b: 0}", "overrides: {x: a}"}, {"plans: {a: 1/s, b: 0}", "overrides: {x: b}"},
		{"plans: {a: 1/s, b: 0}", "overrides: {y: a}"},
	} {
		file := ruleWith(fields...)
		hash := mustParse(t, file).Hash()
		if other, ok := seen[hash]; ok {
			t.Errorf("one hash for\n%s\nand\n%s", file, other)
		}
		seen[hash] = file
	}
}

// Watch drops an edit that Hash cannot see, so this walks the types by
// reflection, to cover fields that are yet to be added.
func TestHashSeesEveryField(t *testing.T) {
	p := everyField()
	original := p.Hash()
	seen := map[string]bool{}
	eachLeaf(reflect.ValueOf(p), "", func(field string, v reflect.Value) {
		saved := reflect.ValueOf(v.Interface())
		switch {
		case v.CanInt():
			v.SetInt(v.Int() + 2)
		case v.CanFloat():
			v.SetFloat(v.Float() + 0.5)
		case v.Kind() == reflect.Bool:
			v.SetBool(!v.Bool())
		default:
			v.SetString(v.String() + "x")
		}
		seen[field] = seen[field] || p.Hash() != original
		v.Set(saved)
	})
	for field, changed := range seen {
		if !changed {
			t.Errorf("changing %s leaves the hash alone, or no rule of everyField sets it", field)
		}
	}
}

// eachLeaf visits the numbers, strings and booleans in v, other than in maps.
func eachLeaf(v reflect.Value, field string, visit func(string, reflect.Value)) {
	switch v.Kind() {
	case reflect.Map, reflect.Invalid:
	case reflect.Pointer:
		eachLeaf(v.Elem(), field, visit)
	case reflect.Slice:
		for i := range v.Len() {
			eachLeaf(v.Index(i), field, visit)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			eachLeaf(v.Field(i), field+"."+v.Type().Field(i).Name, visit)
		}
	default:
		visit(field, v)
	}
}
