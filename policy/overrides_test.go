package policy_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/policy"
)

func TestOverridesOfARuleThatIgnoresCase(t *testing.T) {
	read := func(fields string) (*policy.Policy, error) {
		return policy.Parse([]byte("rules: [{name: r, limits: 1/s, plans: {pro: 2/s, max: 3/s}, " + fields + "}]"))
	}
	hash := func(fields string) string {
		p, err := read(fields)
		if err != nil {
			t.Fatal(err)
		}
		return p.Hash()
	}
	if hash("overrides: {ada: pro}, ignore_case: true") != hash("overrides: {Ada: pro, ADA: pro}, ignore_case: true") {
		t.Error("the spelling of an override changes the hash")
	}
	if hash("overrides: {ada: pro}, ignore_case: true") == hash("overrides: {ada: pro}") {
		t.Error("ignore_case leaves the hash as it was")
	}
	hash("overrides: {Ada: pro, ada: max}")
	_, err := read("overrides: {Ada: pro, ada: max}, ignore_case: true")
	if err == nil || !strings.Contains(err.Error(), "differ only in letter case") {
		t.Errorf("two plans for one key: got %v", err)
	}
}
