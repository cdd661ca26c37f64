package trace

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A template splits the lines of a log that gives its values by position. It is
// written as such a line, with a name in place of each value:
//
//	name      a word
//	"name"    text in quotes
//	[name]    text in brackets
//	name...   all up to the next slot's quote or bracket
//	name?     a value that the format may lack
//	_         a value of no use
//
// A name is a column, unless [compounds] splits it into several.
type template struct {
	format  Format
	slots   []slot
	columns []string
	// needed is how many slots a line must fill. Servers cut long lines, so it stops at the request.
	needed int
}

type slot struct {
	name     string
	opener   byte // zero for a word
	greedy   bool
	optional bool
	cells    []int // the index of each of its columns
	split    func(text string) parts
}

// shapes tell formats apart whose quotes and brackets fall alike.
var shapes = map[string]*regexp.Regexp{
	"who":           regexp.MustCompile(`^([^\s,;|]+,? +){2,}[^\s,;|]+$`), // a table may hold log lines in a cell
	"client:port":   regexp.MustCompile(`^(\S+[.:]\S*|unix):\d+$`),
	"status":        regexp.MustCompile(`^(-|-?\d+)$`),
	"timers":        regexp.MustCompile(`^(\+?-?\d+/){2,4}\+?\d+$`),
	"connections":   regexp.MustCompile(`^(\d+/){4}\+?\d+$`),
	"duration":      regexp.MustCompile(`^(-|[\d.]+(ms)?)$`),
	"forwarded_for": regexp.MustCompile(`^(-|unknown.*|[\d.]{7,}([:, ].*)?|\[?[\da-fA-F]*:.*)$`),
}

func newTemplate(format Format, text string) *template {
	t := &template{format: format}
	if format == AccessLog { // whose columns may be chosen by number
		t.columns = []string{"client", "user", "time", "method", "path", "status", "bytes", "referer", "agent"}
	}
	for word := range strings.FieldsSeq(text) {
		var s slot
		word, s.optional = strings.CutSuffix(word, "?")
		word, s.greedy = strings.CutSuffix(word, "...")
		if s.name = strings.Trim(word, `"[]`); s.name != word {
			s.opener = word[0]
		}
		columns := []string{s.name}
		if c, ok := compounds[s.name]; ok {
			columns, s.split = c.columns, c.split
		}
		for _, name := range slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return name == "_" }) {
			if !slices.Contains(t.columns, name) {
				t.columns = append(t.columns, name)
			}
			s.cells = append(s.cells, slices.Index(t.columns, name))
		}
		t.slots = append(t.slots, s)
	}
	if t.needed = 1 + slices.IndexFunc(t.slots, func(s slot) bool { return s.name == "request" }); t.needed == 0 {
		t.needed = len(t.slots)
	}
	return t
}

// fits reports whether a line has all that the format must have, in the right shape.
func (t *template) fits(text string) bool {
	text = plainSpaces(text)
	for i, s := range t.slots {
		if s.optional {
			break
		}
		value, rest, ok := t.cut(i, text)
		shape := shapes[s.name]
		if !ok || shape != nil && !shape.MatchString(value) || s.name == "time" && kindOf(value) != dateAndTime {
			return false
		}
		text = rest
	}
	return true
}

// splitter returns a function that fills cells from a line, as far as the line goes.
// Once the source's columns are chosen, it leaves out the others.
func (t *template) splitter(src *source) splitter {
	unfit := fmt.Errorf("not %s line", withArticle(string(t.format)))
	end, narrowed := len(t.slots), false
	return func(text string, cells []string) error {
		if src.used != nil && !narrowed {
			end, narrowed = t.narrow(src.used), true
		}
		text = plainSpaces(text)
		for i := range end {
			value, rest, ok := t.cut(i, text)
			if !ok {
				if i < t.needed {
					return unfit
				}
				break
			}
			t.slots[i].fill(cells, value)
			text = rest
		}
		return nil
	}
}

// narrow keeps the slots without a used column from filling any, and returns how many must still be cut.
func (t *template) narrow(used []bool) (end int) {
	for i := range t.slots {
		if s := &t.slots[i]; slices.ContainsFunc(s.cells, func(cell int) bool { return used[cell] }) {
			end = i + 1
		} else {
			s.cells, s.split = nil, nil
		}
	}
	return max(end, t.needed)
}

func withArticle(noun string) string {
	if strings.ContainsAny(noun[:1], "aeiouAEIOUH") {
		return "an " + noun
	}
	return "a " + noun
}

// plainSpaces replaces the no-break spaces of lines that were copied from a web page.
func plainSpaces(text string) string {
	const noBreak = "\u00a0"
	if strings.IndexByte(text, noBreak[0]) < 0 { // the usual case, and much the quicker search
		return text
	}
	return strings.ReplaceAll(text, noBreak, " ")
}

func (s *slot) fill(cells []string, value string) {
	if s.split == nil {
		for _, cell := range s.cells {
			cells[cell] = cmp.Or(value, cells[cell])
		}
		return
	}
	found := s.split(value)
	for i, cell := range s.cells {
		if found[i] != "" {
			cells[cell] = found[i]
		}
	}
}

// cut takes the value of slot i from the front of text.
func (t *template) cut(i int, text string) (value, rest string, ok bool) {
	for text != "" && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	switch s := &t.slots[i]; {
	case text == "" || s.opener != 0 && text[0] != s.opener:
		return "", "", false
	case s.greedy:
		return cutBefore(text, t.slots[i+1].opener)
	case s.opener == '[':
		return strings.Cut(text[1:], "]")
	case s.opener == '"':
		value, rest = cutQuoted(text[1:])
	default:
		value, rest, _ = strings.Cut(text, " ")
	}
	return value, rest, true
}

// cutBefore cuts before the first word that starts with opener. The bracket of
// an IPv6 address that starts the line opens nothing.
func cutBefore(text string, opener byte) (before, rest string, ok bool) {
	if opener == '"' && text[0] == opener {
		return "", text, true
	}
	for i := 1; i < len(text); i++ {
		if text[i] == opener && text[i-1] == ' ' {
			return strings.TrimSpace(text[:i]), text[i:], true
		}
	}
	return "", "", false
}

// cutQuoted cuts at the quote that ends a string, or takes all. It keeps the escapes.
func cutQuoted(text string) (value, rest string) {
	for from := 0; ; {
		i := strings.IndexByte(text[from:], '"')
		if i < 0 {
			return text, ""
		}
		value, from = text[:from+i], from+i+1
		if backslashes := len(value) - len(strings.TrimRight(value, `\`)); backslashes%2 == 0 {
			return value, text[from:]
		}
	}
}
