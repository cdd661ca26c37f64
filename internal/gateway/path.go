package gateway

import (
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/keymap"
)

// extraDecodings allows for proxies behind this one that each decode the path again.
const extraDecodings = 2

// RoutedPath returns a URL's path, decoded, but with a backslash for each slash that
// was sent as %2F. Some servers end a segment at either, and others at neither.
func RoutedPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.Path
	}
	marked, err := url.PathUnescape(strings.ReplaceAll(strings.ReplaceAll(u.RawPath, "%2F", `\`), "%2f", `\`))
	if err != nil || strings.ReplaceAll(marked, `\`, "/") != strings.ReplaceAll(u.Path, `\`, "/") {
		return u.Path // a handler has changed Path, and left RawPath behind
	}
	return marked
}

// isPlain reports whether all servers split a decoded path into the same segments.
func isPlain(path string) bool {
	if !strings.HasPrefix(path, "/") {
		return false
	}
	for i := 1; i < len(path); i++ {
		switch path[i] {
		case '%', '\\', ';', '#':
			return false
		case '/':
			if path[i-1] == '/' {
				return false
			}
		case '.': // a name such as .well-known is plain
			if path[i-1] == '/' && (i+1 == len(path) || path[i+1] < 'A') {
				return false
			}
		}
	}
	return true
}

// A splitPath is a path that is not plain, cut wherever any server might cut it.
//
// Servers disagree on whether ".." and ";" act before decoding, after it or never, but
// each of them is left with some of these segments, in order.
type splitPath struct {
	segments []segment
	// dots is set by a "..", params by a ";" or "#", and softSlashes by a "\" or %2F.
	dots, params, softSlashes bool
	// gaps is set if anything stood between two slashes that some servers drop: nothing
	// at all, or a ".". endsInGap is set if that came after the last segment.
	gaps, endsInGap bool

	open   bool             // only soft slashes have come since the last segment
	places map[string][]int // where each word of the rules' paths stands; nil until needed
	words  map[string]bool
}

type segment struct {
	text     string // decoded, and in lower case
	joined   bool   // to the next, for servers that do not cut at soft slashes
	afterGap bool
}

// split takes a path apart. words are all the segments that find may be asked for.
func split(path string, words map[string]bool) *splitPath {
	p := &splitPath{words: words, segments: make([]segment, 0, strings.Count(path, "/"))}
	p.add(keymap.FoldCase(strings.TrimPrefix(path, "/")), extraDecodings)
	return p
}

func (p *splitPath) add(text string, decodings int) {
	start := 0
	for i := range len(text) {
		if c := text[i]; c == '/' || c == '\\' {
			p.addSegment(text[start:i], decodings)
			start = i + 1
			if c == '/' && decodings == extraDecodings {
				p.open = false
			} else {
				p.softSlashes = true
			}
		}
	}
	if start < len(text) {
		p.addSegment(text[start:], decodings)
	}
}

func (p *splitPath) addSegment(text string, decodings int) {
	escaped := false
	for i := range len(text) {
		if text[i] == ';' || text[i] == '#' {
			text, p.params = text[:i], true
			break
		}
		escaped = escaped || text[i] == '%'
	}
	if escaped && decodings > 0 {
		if decoded, err := url.PathUnescape(text); err == nil {
			p.add(keymap.FoldCase(decoded), decodings-1)
			return
		}
	}
	switch text {
	case "..":
		p.dots = true
	case "", ".":
		p.gaps, p.endsInGap = true, true
	default:
		if p.open {
			p.segments[len(p.segments)-1].joined = true
		}
		p.segments = append(p.segments, segment{text: text, afterGap: p.endsInGap})
		p.open, p.endsInGap = true, false
	}
}

// find returns the first place of a word at or after from, or -1. The first call
// indexes the path, so that many rules cost little more than one.
func (p *splitPath) find(word string, from int) int {
	if p.places == nil {
		p.places = map[string][]int{}
		for i := range p.segments {
			if text := p.segments[i].text; p.words[text] {
				p.places[text] = append(p.places[text], i)
			}
		}
	}
	places := p.places[word]
	if i, _ := slices.BinarySearch(places, from); i < len(places) {
		return places[i]
	}
	return -1
}
