package trace

import "strings"

// wanted is a field that the caller asked for, and the column that has it.
type wanted struct {
	field  Field
	column column
	values *Values
}

func (b *builder) chooseFields(src *source, opts Options) error {
	b.trace.values = map[Field]*Values{}
	for _, f := range opts.Want {
		found, err := src.find(f, opts)
		if err != nil {
			return err
		}
		if len(found) == 1 && f != Latency && !b.trace.Has(f) {
			b.trace.values[f] = &Values{Column: found[0].name}
			b.wanted = append(b.wanted, wanted{f, found[0], b.trace.values[f]})
		}
	}
	return nil
}

func (s *source) find(f Field, opts Options) (selection, error) {
	if name := opts.Fields[f]; name != "" {
		flag, _, _ := strings.Cut(f.Flag(), " ")
		return s.selectColumns(flag, name)
	}
	name := string(f)
	if i := strings.IndexByte(name, ':'); i >= 0 {
		name = name[i+1:]
	}
	if s.format == AccessLog {
		switch f {
		case Header("User-Agent"):
			name = "agent"
		case Query:
			name = "query"
		}
	}
	return s.named(name), nil
}

func (w *wanted) add(r row) {
	text, _ := w.column.in(r)
	w.values.ids = append(w.values.ids, w.values.texts.id(text))
}
