package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/testenv"
)

const billedPolicy = `
rules:
  - name: api
    key: query:key
    show_keys: true
    tolerance: 0
    notify_at: 80%
    limits: {rate: 5/month, algorithm: fixed-window}
    plans: {staff: unlimited}
    overrides: {ops: staff}
  - {name: rate, limits: 1000/s}
`

func TestUsageExportsEveryKey(t *testing.T) {
	t.Parallel()
	w := serve(t, tempFile(t, "limits.yaml", billedPolicy))
	for _, key := range []string{"acme", "acme", "ops", `=HYPERLINK("x","y")`} {
		fetch(t, "GET", "http://"+w.listen+"/?key="+url.QueryEscape(key))
	}
	records, err := csv.NewReader(strings.NewReader(w.query(t, "usage", "api", "--all", "--csv"))).ReadAll()
	check(t, err)
	var got []string
	for _, r := range records {
		got = append(got, r[0]+" "+r[4]+" "+r[5])
	}
	if slices.Sort(got); !slices.Equal(got, []string{`'=HYPERLINK("x","y") 1 5`, "acme 2 5", "key used limit", "ops 1 unlimited"}) {
		t.Errorf("the CSV has %q", got)
	}
	if rows := decode[[]adminapi.UsageRow](t, w.query(t, "usage", "api", "--all", "--json")); len(rows) != 3 {
		t.Errorf("the JSON has %+v", rows)
	}
	contains(t, w.query(t, "usage", "api", "--all"), "PERIOD_START", "acme")
	contains(t, w.query(t, "usage", "api", "--all", "--previous", "--json"), "[]")
	for args, cause := range map[string]string{
		"rate --all": "no calendar quota", "nope --all": "no such rule", "api": "--all", "api k --all": "takes no key",
		"api k --csv": "need --all", "api --all --csv --json": "not both",
	} {
		r := run(t, nil, append([]string{"usage", "--admin", w.admin}, strings.Fields(args)...)...)
		if contains(t, r.stderr, cause); r.status == 0 {
			t.Errorf("weir usage %s succeeded", args)
		}
	}
	if a := fetch(t, "GET", "http://"+w.admin+"/usage/all?rule=api", "Origin: http://localhost"); a.status != http.StatusForbidden {
		t.Errorf("a web page got %d", a.status)
	}
}

func TestAnExportThatIsCutOffFails(t *testing.T) {
	t.Parallel()
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, `{"row":{"key":"a"}}`) }))
	defer admin.Close()
	r := run(t, nil, "usage", "api", "--all", "--csv", "--admin", admin.URL)
	if contains(t, r.stderr, "incomplete"); r.status == 0 {
		t.Error("it succeeded")
	}
}

func TestTheWebhookIsSignedAndRetried(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	taken := make(chan string, 8)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("secret"))
		fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
		if r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			t.Errorf("a wrong signature in %v", r.Header)
		}
		if calls.Add(1) < 3 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		taken <- string(body)
	}))
	defer receiver.Close()
	w := serve(t, tempFile(t, "limits.yaml", billedPolicy), "--redis", testenv.StartRedis(t).URL, "--max-wait", "10s",
		"--webhook", receiver.URL, "--webhook-secret", "whsec_c2VjcmV0")
	for range 4 {
		fetch(t, "GET", "http://"+w.listen+"/?key=acme")
	}
	testenv.Eventually(t, "the threshold", func() bool { return len(taken) > 0 })
	contains(t, <-taken, `"rule":"api","key":"acme"`, `"tier":"5/month","level":80,"used":4,"limit":5`)
}
