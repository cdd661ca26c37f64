package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/weir/weir/internal/gateway/adminapi"
)

func unprintable(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }

// printable quotes a key or a note that could otherwise steer a terminal, upset a table, or pose as quoted.
func printable(text string) string {
	if strings.ContainsFunc(text, unprintable) || strings.HasPrefix(text, `"`) || text != strings.TrimSpace(text) {
		return strconv.Quote(text)
	}
	return text
}

// printableJSON escapes what encoding/json leaves in strings and a terminal may act on.
func printableJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || !unprintable(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// span words a length of time, no more finely than is of use.
func span(seconds float64) string {
	const day = 24 * time.Hour
	switch d := time.Duration(min(seconds, 1e9) * float64(time.Second)); {
	case d >= 2*day:
		d = d.Round(time.Hour)
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Millisecond).String()
	}
}

func printTiers(w io.Writer, u *adminapi.Usage) {
	tiers := slices.Clone(u.Tiers)
	if u.Shared != nil {
		tiers = append(tiers, *u.Shared)
		tiers[len(tiers)-1].Rate += ", shared"
	}
	if len(tiers) == 0 {
		return
	}
	shadow := slices.ContainsFunc(tiers, func(t adminapi.Tier) bool { return t.Offered > 0 })
	if fmt.Fprint(w, "RATE\tALGORITHM\tLIMIT\tUSED\tREMAINING\tFULL IN"); shadow {
		fmt.Fprint(w, "\tOFFERED")
	}
	for _, t := range tiers {
		full := span(t.ResetAfterSeconds)
		if t.Algorithm == adminapi.InFlight {
			full = "-"
		}
		fmt.Fprintf(w, "\n%s\t%s\t%d\t%d\t%d\t%s", t.Rate, t.Algorithm, t.Limit, t.Used, t.Remaining, full)
		if t.Offered > 0 {
			fmt.Fprintf(w, "\t%d", t.Offered)
		} else if shadow {
			fmt.Fprint(w, "\t-")
		}
	}
	fmt.Fprintln(w)
}

func printCaveats(w io.Writer, caveats []string) {
	for _, caveat := range caveats {
		fmt.Fprintln(w, "Note:", caveat)
	}
}

// effect words what an override does.
func effect(o *adminapi.Override) string {
	text := strings.TrimSpace(string(o.Kind) + " " + cmp.Or(o.Plan, strings.Join(o.Limits, ", ")))
	if o.Ignored != "" {
		text += " (ignored: " + o.Ignored + ")"
	}
	return printable(text)
}

// end words when an override ends.
func end(o *adminapi.Override) string {
	if o.Until.IsZero() {
		return "removed"
	}
	return fmt.Sprintf("%s (in %s)", o.Until.Format(time.RFC3339), span(max(time.Until(o.Until), 0).Seconds()))
}

// sentence words an override whole.
func sentence(o *adminapi.Override) string {
	text := effect(o)
	if o.Key != "" {
		text += " for " + printable(o.Key)
	}
	if text += ", until " + end(o); o.Note != "" {
		text += ", note: " + printable(o.Note)
	}
	return text
}
