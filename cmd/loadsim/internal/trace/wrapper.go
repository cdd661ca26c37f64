package trace

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// A wrapper is what a program that collects logs puts around each line.
type wrapper struct {
	name string
	// mark recognises the wrapper in a sample. It is too slow to run on every line.
	mark *regexp.Regexp
	// unwrap returns the line inside, and whether the next line continues it.
	unwrap func(text string) (inner string, partial bool)
}

const (
	isoStamp    = `\d{4}-\d\d-\d\dT[\d:.]+(Z|[-+]\d\d:?\d\d)?`
	syslogStamp = `[A-Z][a-z]{2} +\d\d? [\d:.]{8,}`
	resetColour = "\x1b[0m"
	// dockerChunk is the length at which Docker cuts a line.
	dockerChunk = 16 << 10
)

var wrappers = []wrapper{
	{"a container runtime's log", regexp.MustCompile(`^` + isoStamp + ` std(out|err) [FP] `), unwrapCRI},
	{"syslog", regexp.MustCompile(`^(<\d+>)?1 ` + isoStamp + `( \S+){4} [-[]`), unwrapRFC5424},
	{"syslog", regexp.MustCompile(`^(<\d+>)?(` + syslogStamp + `|` + isoStamp + `) (\S+ )?\S+: `), after(": ")},
	{"syslog", regexp.MustCompile(`^<\d+>`), after(">")},
	{"Compose's output", regexp.MustCompile(`^(\x1b\[[\d;]+m)?[\w.@-]+ +\|`), after("|")},
	{"kubectl's output", regexp.MustCompile(`^\[pod/\S+\] `), after("] ")},
	{"Caddy's console", regexp.MustCompile(`^[^\t"]+\t[^\t]+\thttp\.log\.access[^\t]*\t[^\t]*\t\{"`), unwrapCaddyConsole},
	{"timestamped lines", regexp.MustCompile(`^` + isoStamp + ` `), after(" ")},
	inJSON("Docker's JSON log", "log"),
	inJSON("the journal's JSON", "MESSAGE"),
	inJSON("JSON Lines", "message"),
	inJSON("JSON Lines", "textPayload"),
}

func after(separator string) func(string) (string, bool) {
	return func(text string) (string, bool) {
		if _, inner, found := strings.Cut(text, separator); found {
			return strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(inner, resetColour), " "), resetColour), false
		}
		return text, false
	}
}

func inJSON(name, field string) wrapper {
	return wrapper{name, regexp.MustCompile(`^\s*\{.*"` + field + `": ?"`), func(text string) (string, bool) {
		value := gjson.Get(text, field)
		if value.Type != gjson.String {
			return text, false
		}
		inner := strings.TrimRight(value.Str, "\r\n")
		return inner, inner == value.Str && len(inner) == dockerChunk
	}}
}

// unwrapCRI reads "time stream tag line", where the tag P marks a part of a line.
func unwrapCRI(text string) (inner string, partial bool) {
	tag, inner, _ := strings.Cut(afterWords(text, 2), " ")
	if tag != "F" && tag != "P" {
		return text, false
	}
	return inner, tag == "P"
}

// unwrapRFC5424 reads "version time host program process id data line".
func unwrapRFC5424(text string) (string, bool) {
	rest, end := afterWords(text, 6), " "
	if strings.HasPrefix(rest, "[") {
		end = "] "
	}
	if _, inner, found := strings.Cut(rest, end); found {
		return strings.TrimPrefix(inner, byteOrderMark), false
	}
	return text, false
}

// unwrapCaddyConsole turns "time level logger message {fields}" into the JSON that Caddy writes otherwise.
func unwrapCaddyConsole(text string) (string, bool) {
	cells := strings.SplitN(text, "\t", 5)
	if len(cells) < 5 || !strings.HasPrefix(cells[4], `{"`) {
		return text, false
	}
	return `{"ts":"` + cells[0] + `","logger":"` + cells[2] + `",` + cells[4][1:], false
}

func afterWords(text string, n int) string {
	for range n {
		_, text, _ = strings.Cut(text, " ")
	}
	return text
}

// An unwrapper takes one wrapper off the lines of a file, and joins those that it had cut.
type unwrapper struct {
	wrapper
	parts []byte
}

// take returns false for a line that is blank inside, or that the next one continues.
func (u *unwrapper) take(l line) (line, bool) {
	inner, partial := u.unwrap(l.text)
	if partial && len(u.parts) < MaxLineBytes {
		u.parts = append(u.parts, inner...)
		return l, false
	}
	if l.text = inner; len(u.parts) > 0 {
		l.text, u.parts = string(u.parts)+inner, u.parts[:0]
	}
	return l, strings.TrimSpace(l.text) != ""
}

func (u *unwrapper) takeAll(wrapped []line) (inner []line) {
	for _, l := range wrapped {
		if l, ok := u.take(l); ok {
			inner = append(inner, l)
		}
	}
	return inner
}
