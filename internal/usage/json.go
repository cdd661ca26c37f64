package usage

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// maxToken is more than any name in a wanted path, or any number. The rest of a
// longer token is dropped.
const maxToken = 256

// A field is a wanted number. Streams report running totals, so it keeps the greatest.
type field struct {
	name  string
	path  []string
	value float64
	seen  bool
}

// A level is an object or an array that the scanner is inside.
type level struct {
	name    []byte // the current member's name, or the current element's index
	array   bool
	index   int
	hasName bool // the next token is a value
}

// A scanner finds fields in a sequence of JSON objects, which may be the elements of
// an array. Go's JSON decoders hold each string whole, and a model's answer can be one
// string of many megabytes, so this one is written here.
type scanner struct {
	wanted []field
	// inEvents also looks inside an object's "message" or "response", which is where
	// the events of Anthropic's and OpenAI's APIs put what is otherwise the whole body.
	inEvents bool
	progress progress

	levels            []level // the outermost, as deep as a wanted field or a finish reason can be
	depth             int
	token             []byte
	inString, escaped bool
	notJSON           bool
}

func (s *scanner) want(name string) {
	path := strings.Split(name, ".")
	s.wanted = append(s.wanted, field{name: name, path: path})
	const reasonDepth = 3 // choices.0.finish_reason
	for len(s.levels) < max(len(path)+1, reasonDepth) {
		s.levels = append(s.levels, level{})
	}
}

func (s *scanner) find(name string) *field {
	if i := slices.IndexFunc(s.wanted, func(f field) bool { return f.name == name }); i >= 0 {
		return &s.wanted[i]
	}
	return nil
}

// restart forgets any unfinished object, so that one bad event does not spoil the next.
func (s *scanner) restart() {
	s.depth, s.token, s.inString, s.escaped, s.notJSON = 0, s.token[:0], false, false, false
}

func (s *scanner) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && !s.notJSON; {
		if s.inString {
			rest = s.readString(rest)
		} else {
			s.readByte(rest[0])
			rest = rest[1:]
		}
	}
	return len(p), nil
}

// readString reads up to the next quote or backslash, and returns what is left.
func (s *scanner) readString(p []byte) []byte {
	if s.escaped {
		s.escaped = false
		return p[1:]
	}
	i := bytes.IndexAny(p, `"\`)
	if i < 0 {
		s.keep(p...)
		return nil
	}
	s.keep(p[:i]...)
	if p[i] == '\\' {
		s.escaped = true
		s.keep('\\')
	} else {
		s.inString = false
		s.endToken()
	}
	return p[i+1:]
}

func (s *scanner) keep(p ...byte) {
	s.token = append(s.token, p[:min(len(p), maxToken-len(s.token))]...)
}

func (s *scanner) readByte(c byte) {
	if s.depth == 0 && c != '{' {
		const betweenObjects = "[,] \t\r\n" + byteOrderMark
		s.notJSON = strings.IndexByte(betweenObjects, c) < 0
		return
	}
	switch c {
	case '"':
		s.inString = true
	case '{', '[':
		s.enter(c == '[')
	case '}', ']':
		s.endToken()
		s.depth--
	case ',':
		s.endToken()
		s.nextMember()
	case ':', ' ', '\t', '\r', '\n':
	default:
		s.keep(c)
	}
}

// current returns the innermost level, or nil if no wanted field is so deep.
func (s *scanner) current() *level {
	if s.depth > len(s.levels) {
		return nil
	}
	return &s.levels[s.depth-1]
}

func (s *scanner) enter(array bool) {
	if s.depth == 0 {
		s.progress.objects++
	}
	s.depth++
	if l := s.current(); l != nil {
		l.array, l.index = array, -1
		s.nextMember()
	}
}

func (s *scanner) nextMember() {
	l := s.current()
	if l == nil {
		return
	}
	l.name, l.hasName = l.name[:0], l.array
	if l.array {
		l.index++
		l.name = strconv.AppendInt(l.name, int64(l.index), 10)
	}
}

func (s *scanner) endToken() {
	token := s.token
	s.token = s.token[:0]
	switch l := s.current(); {
	case l == nil:
	case !l.hasName:
		l.name, l.hasName = append(l.name, token...), true
		if s.depth == 1 {
			s.progress.noteMember(token)
		}
	case len(token) > 0:
		s.progress.noteValue(s.levels[:s.depth], token)
		s.note(token)
	}
}

func (s *scanner) note(value []byte) {
	at := s.levels[:s.depth]
	wrapped := s.inEvents && (string(at[0].name) == "message" || string(at[0].name) == "response")
	for i := range s.wanted {
		if f := &s.wanted[i]; f.isAt(at) || wrapped && f.isAt(at[1:]) {
			if n, ok := parseCount(string(value)); ok && (!f.seen || n > f.value) {
				f.value, f.seen, s.progress.roseAt = n, true, s.progress.objects
			}
		}
	}
}

func (f *field) isAt(levels []level) bool {
	return slices.EqualFunc(levels, f.path, func(l level, name string) bool { return string(l.name) == name })
}
