package keymap

import (
	"testing"
	"unicode"
)

func TestFoldCase(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "ada": "ada", "Ada@Example.COM": "ada@example.com", "JOSÉ": "josé", "ΟΔΟΣ": "οδοσ", "οδος": "οδοσ",
		"\u212Aelvin": "kelvin", "JOS\xe9\xffX": "jos\xe9\xffx",
	} {
		if got := FoldCase(text); got != want {
			t.Errorf("FoldCase(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestEveryCaseOfALetterFoldsAlike(t *testing.T) {
	for _, cases := range unicode.CaseRanges {
		for r := rune(cases.Lo); r <= rune(cases.Hi); r++ {
			want := FoldCase(string(r))
			for _, other := range []string{want, string(unicode.ToUpper(r)), string(unicode.ToLower(r)), string(unicode.ToTitle(r))} {
				if got := FoldCase(other); got != want {
					t.Errorf("%q folds to %q, but %q to %q", r, want, other, got)
				}
			}
		}
	}
}
