package gateway

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/keymap"
)

// A pattern is a rule's path. It covers the paths that begin with its segments.
type pattern []patternSegment

// A patternSegment is a word, or else a placeholder that stands for any one segment.
type patternSegment struct {
	written string // the word as the rule has it
	word    string // the word as split would give it
	name    string // of a placeholder
}

func newPattern(path string) (p pattern) {
	for text := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if strings.HasPrefix(text, "{") {
			p = append(p, patternSegment{name: strings.Trim(text, "{}")})
		} else if words := split(text, nil).segments; len(words) > 0 {
			p = append(p, patternSegment{written: text, word: words[0].text})
		}
	}
	return p
}

func (p pattern) indexOf(name string) int {
	return slices.IndexFunc(p, func(s patternSegment) bool { return s.name == name })
}

// coversPlain matches a plain path, in the letter case of the rule or in any.
func (p pattern) coversPlain(path string, exactCase bool) bool {
	for i := range p {
		if len(path) < 2 {
			return false
		}
		text, want := path[1:], &p[i]
		if want.name == "" { // no spelling of a word is longer than this, so a long segment is not read
			text = text[:min(len(text), 3*len(want.written)+1)]
		}
		if end := strings.IndexByte(text, '/'); end >= 0 {
			text = text[:end]
		}
		if want.name == "" && text != want.written && (exactCase || !strings.EqualFold(text, want.written)) {
			return false
		}
		path = path[1+len(text):]
	}
	return true
}

// plainValue returns the k-th segment of a plain path that has one, in lower case.
func plainValue(path string, k int) string {
	var text string
	for range k + 2 { // the first cut only drops the leading slash
		text, path, _ = strings.Cut(path, "/")
	}
	return keymap.FoldCase(text)
}

// covers reports whether any server might route a path at or below the pattern. From
// the place where servers begin to disagree, it is enough that the path holds the
// pattern's words in order.
func (p pattern) covers(path *splitPath) bool {
	sure := 0
	if !path.dots && !path.params {
		var ok bool
		if sure, ok = p.align(path, true); !ok {
			return false
		}
	}
	width := 1
	if path.gaps || path.dots { // a placeholder may take the gap, or the ".."
		width = 0
	}
	return p[sure:].earliestEnd(path, sure, width) >= 0
}

// align compares the pattern with the path segment by segment, up to the first
// placeholder for which servers might take different segments. It returns how far it
// got, and whether all agreed so far.
func (p pattern) align(path *splitPath, stopAtGaps bool) (sure int, ok bool) {
	for i, want := range p {
		if i == len(path.segments) {
			return i, want.name != "" && stopAtGaps && path.endsInGap
		}
		switch got := &path.segments[i]; {
		case want.name == "" && got.text != want.word:
			return i, false
		case want.name != "" && (got.joined || stopAtGaps && got.afterGap):
			return i, true
		}
	}
	return len(p), true
}

// earliestEnd finds the pattern's words in order, from a place on, and leaves width
// segments for each placeholder. It returns the place after the last, or -1.
func (p pattern) earliestEnd(path *splitPath, from, width int) int {
	for i := range p {
		if p[i].name != "" {
			from += width
		} else if from = path.find(p[i].word, from) + 1; from == 0 {
			return -1
		}
	}
	if from > len(path.segments) {
		return -1
	}
	return from
}

// latestStart is earliestEnd from the other end. It returns the place of the pattern's
// first segment, which is negative if the path does not hold the pattern.
func (p pattern) latestStart(path *splitPath) int {
	at := len(path.segments)
	for _, want := range slices.Backward(p) {
		at--
		for want.name == "" && at >= 0 && path.segments[at].text != want.word {
			at--
		}
	}
	return at
}

// value returns the text of the placeholder p[k] in a path that the pattern covers, or
// "" if servers might read different texts. aligned is set if the placeholder was found
// by its position, not by a search.
func (p pattern) value(path *splitPath, k int) (text string, aligned bool) {
	sure, ok := p.align(path, false)
	switch {
	case !ok || path.dots || path.params && path.softSlashes:
		sure = 0
	case sure > k:
		return path.segments[k].text, true
	case sure == k && k+1 < len(p) && p[k+1].name == "":
		if text := joinedText(path.segments[k:], p[k+1].word); text != "" {
			return text, true
		}
	}
	first, end := p[sure:k].earliestEnd(path, sure, 1), p[k+1:].latestStart(path)
	if first < 0 || first >= end {
		return "", false
	}
	text = path.segments[first].text
	if slices.ContainsFunc(path.segments[first:end], func(s segment) bool { return s.text != text }) {
		return "", false
	}
	return text, false
}

// joinedText returns the segment that a server which ignores soft slashes would see,
// such as "group/project". It returns "" if the pattern's next word is a part of that,
// since another server would end the segment there.
func joinedText(segments []segment, next string) string {
	parts := []string{segments[0].text}
	for i := 1; segments[i-1].joined; i++ {
		if segments[i].text == next {
			return ""
		}
		parts = append(parts, segments[i].text)
	}
	return strings.Join(parts, "/")
}
