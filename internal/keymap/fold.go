package keymap

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// FoldCase returns one spelling, in lower case, for all the texts that differ only in
// letter case. Bytes that are not UTF-8 stay as they are, so that such keys stay apart.
// It allocates only if the result differs from s.
func FoldCase(s string) string {
	var folded strings.Builder
	copied := 0
	for i, r := range s {
		if r < utf8.RuneSelf && (r < 'A' || r > 'Z') {
			continue
		}
		// Some letters, such as the Greek sigma, have two lower cases and one upper.
		if lower := unicode.ToLower(unicode.ToUpper(r)); lower != r {
			folded.Grow(len(s) - copied)
			folded.WriteString(s[copied:i])
			folded.WriteRune(lower)
			copied = i + utf8.RuneLen(r)
		}
	}
	if copied == 0 {
		return s
	}
	folded.WriteString(s[copied:])
	return folded.String()
}
