package server_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// loginPolicy returns the worked file of the manual.
func loginPolicy(t *testing.T) string {
	t.Helper()
	manual, err := os.ReadFile("../../../../docs/policy.md")
	check(t, err)
	return string(regexp.MustCompile("(?s)### Login protection.*?```yaml(.*?)```").FindSubmatch(manual)[1])
}

// refuseLogin answers 401 with the body that it got.
func refuseLogin(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.WriteHeader(http.StatusUnauthorized)
	_, _ = w.Write(body)
}

func login(body string, headers ...string) string {
	return head("POST /login", append(headers, fmt.Sprint("Content-Length: ", len(body)))...) + body
}

func TestTheManualsLoginPolicyCountsEverySpellingOfAnAccount(t *testing.T) {
	t.Parallel()
	c := proxyTo(t, refuseLogin, loginPolicy(t)).dial(t)
	const asJSON, asForm = "Content-Type: application/json", "Content-Type: application/x-www-form-urlencoded"
	large := `{"password": "` + strings.Repeat("x", 500_000) + `",  "email": "ADA@example.com"}`
	for body, headers := range map[string][]string{
		`{"email": "ada@example.com"}`:      {asJSON},
		`{"email": "\u0041da@example.com"}`: {asJSON, "Expect: 100-continue"},
		"email=Ada%40Example.com":           {asForm},
		large:                               {asJSON},
	} {
		if got := c.send(login(body, headers...)).answer(); got.status != 401 || got.body != body {
			t.Errorf("%.50s: got %d %.50s, want the upstream's 401 and the same body", body, got.status, got.body)
		}
	}
	c.send(head("POST /login", asForm, "Transfer-Encoding: chunked")+"7\r\nemail=a\r\ne\r\nda@example.com\r\n0\r\n\r\n").expect(401, "email=ada@example.com")
	c.send(login("email=adA@example.com", asForm)).expect(429, "5 requests per 15 minutes")
	c.send(login("email=bob@example.com&email=ada@example.com", asForm)).expect(400, "more than once")
	c.send(login("email=bob@example.com", asForm)).expect(401, "bob")
}

func TestABodyThatARuleCannotReadNeverReachesTheUpstream(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, func(http.ResponseWriter, *http.Request) { t.Error("the upstream was called") },
		loginPolicy(t), "--max-parsed-body-bytes", "100", "--read-timeout", "1s")
	s.dial(t).send(login("email=a&x="+strings.Repeat("x", 100))).expect(413, "100 bytes")
	s.dial(t).send(head("POST /login", "Transfer-Encoding: chunked")+"7\r\nemail=a\r\nzz\r\n").expect(400, "malformed")
	s.dial(t).send(head("POST /login", "Content-Length: 50")+"email=a").expect(408, "too slowly")
}

func TestTheManualsLoginPolicyWaitsOutAPauseOfRedis(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	c := proxyTo(t, refuseLogin, loginPolicy(t), "--redis", "redis://"+redis.Options().Addr).dial(t)
	testenv.Eventually(t, "Redis", func() bool { return c.send(login("email=first")).answer().status == 401 })
	for i := range 3 {
		check(t, redis.Client().Do(t.Context(), "client", "pause", 200).Err())
		c.send(login(fmt.Sprint("email=user", i))).expect(401, "email=user")
	}
}
