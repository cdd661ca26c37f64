package trace

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

const maxJSONDepth = 8

var errNotJSON = errors.New("not a JSON object")

func isJSONObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// jsonSource has a column for each path in head that leads to a plain value.
func jsonSource(head []line) lineFormat {
	var columns []string
	index := map[string]int{}
	for _, l := range head {
		if !isJSONObject(l.text) {
			continue
		}
		walkJSON(gjson.Parse(l.text), "", 1, func(path, _ string) {
			if _, ok := index[path]; !ok && len(columns) < maxColumns {
				index[path] = len(columns)
				columns = append(columns, path)
			}
		})
	}
	split := func(text string) ([]string, error) {
		if !isJSONObject(text) {
			return nil, errNotJSON
		}
		cells := make([]string, len(columns))
		walkJSON(gjson.Parse(text), "", 1, func(path, value string) {
			if i, ok := index[path]; ok {
				cells[i] = strings.TrimSpace(value)
			}
		})
		return cells, nil
	}
	return lineFormat{source{format: JSONLines, columns: columns}, split}
}

// walkJSON visits the plain values of an object and of the objects in it.
func walkJSON(object gjson.Result, prefix string, depth int, visit func(path, value string)) {
	for key, value := range object.ForEach {
		switch path := prefix + key.Str; {
		case value.Type == gjson.Number:
			visit(path, value.Raw) // a float64 would round nanoseconds
		case value.Type != gjson.JSON:
			visit(path, value.String())
		case value.IsObject() && depth < maxJSONDepth && len(path) <= maxNameBytes:
			walkJSON(value, path+".", depth+1, visit)
		}
	}
}
