package exact

import (
	"testing"

	"github.com/weir/weir/policy"
)

func TestBans(t *testing.T) {
	const ban = "ban: {after: 2/5s, for: 4s}, "
	// A request comes each second. It is admitted (a), denied (d) or banned (b), or is not sent (space).
	for fields, want := range map[string]string{
		ban + "limits: 1/3s":                       "adbbbbadb",
		ban + "limits: 1/2s":                       "ad    ad",
		ban + "limits: 2/4s, charge: always":       "aaadbbbba",
		ban + "limits: 1/3s, on_breach: shadow":    "aaaaaa",
		ban + "limits: 0/s":                        "dddd",
		ban + "limits: 1/hour, shared_limit: 1/5s": "adddda",
	} {
		p, err := policy.Parse([]byte("rules: [{name: r, " + fields + "}]"))
		if err != nil {
			t.Fatal(err)
		}
		rule, use, got := NewRule(&p.Rules[0], Whole()), new(Use), []byte(want)
		for i := range got {
			now := int64(i) * 1e6
			if use.Idle(now) {
				use = new(Use)
			}
			switch claims := []Claim{rule.Claim(&Check{Cost: 1}, use)}; {
			case want[i] == ' ':
			case Decide(claims, now):
				got[i] = 'a'
			case claims[0].Banned:
				got[i] = 'b'
			default:
				got[i] = 'd'
			}
		}
		if string(got) != want {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}
