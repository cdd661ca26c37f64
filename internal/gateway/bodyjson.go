package gateway

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// A jsonValue is valid JSON. Unlike a decoded map, it keeps the members that share a name.
type jsonValue struct{ gjson.Result }

func parseJSON(data []byte) (document, error) {
	if data = bytes.TrimPrefix(data, []byte(byteOrderMark)); !json.Valid(data) {
		return nil, errMalformed
	}
	return jsonValue{gjson.ParseBytes(data)}, nil
}

// field takes the first part of a name for a member or an index. A member may also have
// the whole name, dots and all.
func (v jsonValue) field(name string) (string, error) {
	first, rest, nested := strings.Cut(name, ".")
	var child gjson.Result
	switch {
	case v.Type == gjson.Null:
		return "", nil
	case v.IsObject():
		var err error
		if child, err = v.member(first); err != nil {
			return "", err
		}
	case v.IsArray() && isDigits(first):
		child = v.Get(first)
	default: // such as a batch of logins, where one was expected
		return "", errNotScalar
	}
	if !nested {
		return scalarText(child)
	}
	if v.IsObject() {
		switch whole, err := v.member(name); {
		case err != nil:
			return "", err
		case whole.Exists() && child.Exists():
			return "", errRepeated
		case whole.Exists():
			return scalarText(whole)
		}
	}
	return jsonValue{child}.field(rest)
}

// member returns an object's only member of a name, or the zero Result.
func (v jsonValue) member(name string) (found gjson.Result, err error) {
	key, dotted := nameKey(name), strings.Contains(name, ".")
	v.ForEach(func(written, value gjson.Result) bool {
		switch {
		case nameKey(written.Str) != key:
		case dotted && !strings.Contains(written.Str, "."): // user_id may stand beside user.id
		case written.Str != name:
			err = errMisspelled
		case found.Exists():
			err = errRepeated
		default:
			found = value
		}
		return err == nil
	})
	return found, err
}

// scalarText gives 42, 42.0 and 4.2e1 the text of "42". A null is no value.
func scalarText(v gjson.Result) (string, error) {
	const exactInFloat = 1 << 53
	switch {
	case v.Type == gjson.Null, v.Type == gjson.String:
		return v.Str, nil
	case v.Type != gjson.Number:
	case v.Num == math.Trunc(v.Num) && math.Abs(v.Num) < exactInFloat:
		return strconv.FormatInt(int64(v.Num), 10), nil
	case isDigits(strings.TrimPrefix(v.Raw, "-")):
		return v.Raw, nil
	}
	return "", errNotScalar
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
