package recipes

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// blocks returns the manual's blocks of code in a language.
func blocks(language string) (found []string) {
	manual := string(must(os.ReadFile("../../docs/recipes.md")))
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		found = append(found, match[1])
	}
	return found
}

// policyOf returns the manual's policy that has a rule of this name.
func policyOf(rule string) string {
	policies := blocks("yaml")
	return policies[slices.IndexFunc(policies, func(p string) bool { return strings.Contains(p, "name: "+rule+"\n") })]
}

func start(t *testing.T, policyText string) *node.Node {
	n := must(node.New(node.Config{Policy: must(policy.Parse([]byte(policyText)))}))
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// send makes a request such as "GET /", with an Authorization header.
func send(handler http.Handler, request, authorization string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Authorization", authorization)
	handler.ServeHTTP(w, r)
	return w
}

// expect sends a request once for each status that it should get.
func expect(t *testing.T, handler http.Handler, request, authorization string, want ...int) {
	t.Helper()
	var got []int
	for range want {
		got = append(got, send(handler, request, authorization).Code)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s as %q: got %v, want %v", request, authorization, got, want)
	}
}

func times(n, status int) []int { return slices.Repeat([]int{status}, n) }

func ok(http.ResponseWriter, *http.Request) {}

func TestTheManualShowsThisCode(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var source string
	for _, file := range must(filepath.Glob("*.go")) {
		source += squeeze(string(must(os.ReadFile(file))))
	}
	shown := blocks("go")
	if len(shown) == 0 {
		t.Fatal("the manual has no code")
	}
	for _, block := range shown {
		for part := range strings.SplitSeq(block, "\n\n") {
			if !strings.Contains(source, squeeze(part)) {
				t.Errorf("no file has this code:\n%s", part)
			}
		}
	}
}
