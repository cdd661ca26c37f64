package httplimit_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/weir/weir/httplimit"
)

const (
	asJSON      = "Content-Type: application/json"
	asForm      = "Content-Type: application/x-www-form-urlencoded"
	asMultipart = "Content-Type: multipart/form-data; boundary=B"
)

// post sends a body of unknown length, and with no headers of its own.
func (s *site) post(target string, body io.Reader, headers ...string) *httptest.ResponseRecorder {
	r, w := request(target, append(headers, "Method: POST")...), httptest.NewRecorder()
	r.Body, r.ContentLength = io.NopCloser(body), -1
	s.ServeHTTP(w, r)
	return w
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(w, r.Body); err != nil {
		_, _ = io.WriteString(w, "|"+err.Error())
	}
}

// parts returns a multipart body, given each part from after "form-data; ".
func parts(all ...string) (body string) {
	for _, part := range all {
		body += "--B\nContent-Disposition: form-data; " + part + "\n"
	}
	return strings.ReplaceAll(body+"--B--\n", "\n", "\r\n")
}

type bodyCase struct{ field, target, headers, body string }

func (c bodyCase) send(t *testing.T) (*site, *httptest.ResponseRecorder) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, on_missing_key: skip, key: body:"+c.field)
	s.backend = echoBody
	return s, s.post(c.target, strings.NewReader(c.body), strings.Split(c.headers, "\n")...)
}

func TestEverySpellingOfABodyFieldGivesOneKey(t *testing.T) {
	var upload bytes.Buffer
	writer := multipart.NewWriter(&upload)
	file, err := writer.CreateFormFile("photo", "my name.png")
	if err == nil {
		_, err = file.Write([]byte("\x89PNG\r\n\x00"))
	}
	equal(t, "writing a form", errors.Join(err, writer.WriteField("user[email]", "ada"), writer.Close()), nil)

	for want, cases := range map[string][]bodyCase{
		"ada": {
			{"email", "/", asJSON, `{"password": "x", "email": "ada"}`},
			{"email", "/", asJSON + "; charset=UTF-8", "\uFEFF \n" + `{"\u0065mail": " \u0061da\t"}` + "\n"},
			{"email", "/", "Content-Type: application/vnd.api+json\nContent-Encoding: identity", `{"email": "ada"}`},
			{"email", "/", asJSON, `{"next": "/?a=1&email=bob", "old": {"email": "bob"}, "emails": [], "_email": 1, "email": "ada"}`},
			{"email", "/?email=ada&next=x", asJSON, `{"email": "ada"}`},
			{"email", "/", asForm, `{"email": "ada"}`},
			{"email", "/", "Content-Type: text/plain;charset=UTF-8", `{"email": "ada"}`},
			{"email", "/", "Accept: */*", `{"email": "ada"}`},
			{"email", "/", asForm, "password=a;b%zz&%65mail=+%61da&email_copy=1"},
			{"email", "/", asForm + "; charset=ISO-8859-1", "email=ada&name=Jos%E9"},
			{"email", "/", asMultipart, parts("name=email\nContent-Type: text/plain; charset=utf-8\n\nada")},
			{"user.email", "/", asJSON, `{"email": "bob", "user_email": "bob", "user": {"email": "ada"}}`},
			{"user.email", "/", asJSON, `{"user.email": "ada"}`},
			{"user.email", "/", asForm, "user%5Bemail%5D=ada&user%5Bname%5D=x&email=bob"},
			{"user.email", "/", asForm, "user.email=ada"},
			{"user.email", "/", "Content-Type: " + writer.FormDataContentType(), upload.String()},
			{"to.1.email", "/", asJSON, `{"to": [{"email": "bob"}, {"email": "ada"}]}`},
		},
		"42": {
			{"id", "/", asJSON, `{"id": 42}`}, {"id", "/", asJSON, `{"id": "42"}`}, {"id", "/", asJSON, `{"id": 4.20e1}`},
		},
		"1234567890123456789": {{"id", "/", asJSON, `{"id": 1234567890123456789}`}},
		"josé":                {{"id", "/", asJSON, `{"id": "jos\u00e9"}`}, {"id", "/", asForm, "id=jos%C3%A9"}},
		"": { // no key, so the rule is skipped
			{"email", "/", asJSON, ""}, {"email", "/", asJSON, `{}`}, {"email", "/", asJSON, `{"email": null}`},
			{"email", "/", asForm, "email=+"}, {"user.email", "/", asJSON, `{"user": null}`},
		},
	} {
		for _, c := range cases {
			s, w := c.send(t)
			if got := strings.Join(s.keys, " "); got != want || w.Body.String() != c.body {
				t.Errorf("%q: got the key %q and the answer %q, want %q and the same body", c, got, w.Body, want)
			}
		}
	}
}

func TestABodyThatServersCouldReadDifferentlyIsRefused(t *testing.T) {
	const fresh = "name=\"email\"\n\nfresh"
	for why, cases := range map[string][]bodyCase{
		"more than once": {
			{"email", "/", asJSON, `{"email": "a", "\u0065mail": "b"}`},
			{"email", "/", asJSON, `{"email": null, "email": "b"}`},
			{"user.email", "/", asJSON, `{"user": {"email": "a"}, "user": {"email": "b"}}`},
			{"user.email", "/", asJSON, `{"user": {"email": "a"}, "user.email": "b"}`},
			{"email", "/", asForm, "email=a&%65mail=b"},
			{"email", "/", asForm, "email=a&x=1;email=b"},
			{"user.email", "/", asForm, "user.email=a&user[email]=b"},
			{"email", "/", asForm, `{"email": "a", "x": "&email=b&"}`},
			{"email", "/", asMultipart, parts(fresh, "name=email\n\nb")},
		},
		"another spelling": {
			{"email", "/", asJSON, `{"EMAIL": "b"}`},
			{"email", "/", asJSON, `{"email": "a", "Email": "b"}`},
			{"user", "/", asJSON, `{"user": "a", "uſer": "b"}`},
			{"email", "/", asJSON, `{"email": "a", "email\u0000x": "b"}`},
			{"email", "/", asJSON, `{"email": "a", "email\ud800": "b"}`},
			{"user_name", "/", asJSON, `{"user_name": "a", "userName": "b"}`},
			{"user.email", "/", asJSON, `{"user": {"email": "a"}, "User": {"email": "b"}}`},
			{"email", "/", asForm, "email=a&Email=b"},
			{"email", "/", asForm, "email[]=b"},
			{"email", "/", asForm, "email=a&email[x]=b"},
			{"email", "/", asForm, "email=a&[email]=b"},
			{"email", "/", asForm, "email=a&+email=b"},
			{"user_name", "/", asForm, "user_name=a&user.name=b"},
			{"_id", "/", asForm, "_id=a&.id=b"},
			{"email", "/", asMultipart, parts(fresh, "name=\"EMAIL\"\n\nb")},
		},
		"in the query": {
			{"email", "/?email=b", asJSON, `{"email": "a"}`},
			{"email", "/?x=1;EMAIL=b", asForm, "email=a"},
			{"user.email", "/?user[email]=b", asForm, ""},
		},
		"a string or a whole number": {
			{"email", "/", asJSON, `{"email": ["b"]}`},
			{"email", "/", asJSON, `{"email": {"$eq": "b"}}`},
			{"email", "/", asJSON, `{"email": true}`},
			{"id", "/", asJSON, `{"id": 42.5}`},
			{"id", "/", asJSON, `{"id": 1e999}`},
			{"email", "/", asJSON, `[{"email": "b"}]`},
		},
		"must be UTF-8": {
			{"email", "/", asJSON, `{"email": "b\u0000x"}`},
			{"email", "/", asJSON, `{"email": "b\ud800"}`},
			{"email", "/", asJSON, "{\"email\": \"b\xff\"}"},
			{"email", "/", asForm, "email=b%zz"},
			{"email", "/", asForm, "email=b;1"},
			{"email", "/", asForm, "%u0065mail=b"},
			{"email", "/", asForm + "; charset=iso-8859-1", "email=jos%C3%A9"},
			{"email", "/", asMultipart, parts("name=\"email\"\nContent-Transfer-Encoding: base64\n\nYg==")},
			{"email", "/", asMultipart, parts("name=\"email\"\nContent-Type: text/plain; charset=utf-7\n\n+AGI-")},
			{"email", "/", asMultipart, parts("name=\"email\"; filename=\"x\"\n\nb")},
		},
		"not valid JSON or a valid form": {
			{"email", "/", asJSON, `{"email": "a"}{"email": "b"}`},
			{"email", "/", asJSON, `{"email": "a" /*, "x": "*/}`},
			{"email", "/", asJSON, "email=a"},
			{"email", "/", asJSON, strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000)},
			{"email", "/", asForm, `{"email": "b"}&email=a`},
			{"email", "/", asForm, `/*&email=a&*/{"email": "b"}`},
			{"email", "/", asForm, "\x00{\x00}"},
			{"email", "/", asForm, strings.Repeat("x&", 10_000) + "email=a"},
			{"email", "/", asMultipart, `{"email": "b"}` + "\r\n" + parts(fresh)},
			{"email", "/", asMultipart, parts(fresh) + parts("name=email\n\nb")},
			{"email", "/", asMultipart, parts(fresh, "name=\"x\"; name=\"email\"\n\nb")},
			{"email", "/", asMultipart, parts(fresh, "name*=utf-8''email\n\nb")},
			{"email", "/", asMultipart, parts(fresh, "name=x\nContent-Disposition: form-data; name=email\n\nb")},
			{"email", "/", asMultipart, strings.TrimSuffix(parts(fresh), "--B--\r\n")},
		},
		"Content-Type": {
			{"email", "/", "Content-Type: application/xml", "<email>b</email>"},
			{"email", "/", asJSON + "; charset=utf-16", `{"email": "a"}`},
			{"email", "/", asJSON + "\n" + asForm, `{"email": "a"}`},
			{"email", "/", asForm + ", application/json", "email=a"},
			{"email", "/", asMultipart + "; boundary*=utf-8''C", parts(fresh)},
			{"email", "/", asMultipart, parts("name=_charset_\n\nibm037", fresh)},
		},
		"Content-Encoding": {{"email", "/", asJSON + "\nContent-Encoding: gzip", `{"email": "a"}`}},
	} {
		for _, c := range cases {
			if s, w := c.send(t); w.Code != 400 || !strings.Contains(w.Body.String(), why) || len(s.keys) > 0 {
				t.Errorf("%.200q: got %d %.200s, want 400 with %q", c, w.Code, w.Body, why)
			}
		}
	}
}

func TestACostFromTheBody(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 100/day, cost: 5, cost_from: body:n")
	for _, c := range []struct{ body, left string }{
		{`{"n": 10}`, "90"}, {`{"n": 1e1}`, "80"}, {"n=10", "70"}, {`{}`, "65"}, {`{"n": 0}`, "60"},
		{`{"n": -1}`, ""}, {`{"n": 1.5}`, ""}, {`{"n": "many"}`, ""}, {`{"n": 1, "N": 50}`, ""}, {`{"n": 99999999999999999999}`, ""},
	} {
		w := s.post("/", strings.NewReader(c.body))
		equal(t, c.body+": left", w.Header().Get("X-RateLimit-Remaining"), c.left)
		equal(t, c.body+": refused", w.Code == 400, c.left == "")
	}
}

func TestTheSizeOfAParsedBodyIsBounded(t *testing.T) {
	const rule = "name: r, limits: 9/h, key: body:k"
	sized := func(n int) *strings.Reader { return strings.NewReader("k=a&x=" + strings.Repeat("x", n-6)) }
	s := newSite(t, httplimit.Options{}, rule)
	equal(t, "1 MiB", s.post("/", sized(1<<20)).Code, 200)
	equal(t, "a byte more", s.post("/", sized(1<<20+1)).Code, 413)

	s = newSite(t, httplimit.Options{MaxParsedBodyBytes: 100}, rule)
	large := sized(1 << 20)
	equal(t, "over the option", s.post("/", large).Code, 413)
	equal(t, "most of it left unread", large.Len() > 1<<19, true)
	declared, w := sized(101), httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", declared))
	equal(t, "declared to be over it", w.Code, 413)
	equal(t, "bytes left unread", declared.Len(), 101)
}

func TestSlowUploadsNeitherFillMemoryNorKeepALoginOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 128 << 10
		s := newSite(t, httplimit.Options{MaxParsedBodyBytes: size}, "name: r, limits: 9/h, key: body:k")
		upload := "k=a&x=" + strings.Repeat("x", size-6)
		silence, hangUp := io.Pipe()
		statuses := make(chan int, 100)
		for range cap(statuses) {
			go func() { statuses <- s.post("/", io.MultiReader(strings.NewReader(upload), silence)).Code }()
			synctest.Wait()
		}
		if held := cap(statuses) - len(statuses); held < 64 || held > 80 {
			t.Errorf("%d uploads are held, want a few more than 64", held)
		}
		equal(t, "one that found no room", <-statuses, 503)
		equal(t, "a login", s.post("/", strings.NewReader("k=a")).Code, 200)
		hangUp.CloseWithError(io.ErrUnexpectedEOF)
		synctest.Wait()
		equal(t, "an upload, once they have gone", s.post("/", strings.NewReader(upload)).Code, 200)
	})
}

func TestAShadowRuleLeavesEveryBodyAsItWas(t *testing.T) {
	s := newSite(t, httplimit.Options{MaxParsedBodyBytes: 100}, "name: r, limits: 9/h, key: body:k, on_breach: shadow")
	s.backend = echoBody
	for _, body := range []string{"k=a", "k=a&k=b", strings.Repeat("0123456789", 10_000)} {
		equal(t, "the same body", s.post("/", iotest.DataErrReader(strings.NewReader(body))).Body.String() == body, true)
	}
	cut := iotest.TimeoutReader(strings.NewReader("k=a")) // which fails once, and then ends cleanly
	equal(t, "a body that was cut short", s.post("/", cut).Body.String(), "k=a|timeout")
}

func TestFunctionsAndBodySourcesShareABody(t *testing.T) {
	whole := func(r *http.Request) string {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		return string(body)
	}
	options := httplimit.Options{
		KeyFuncs:  map[string]func(*http.Request) string{"whole": whole},
		VerifyJWT: func(string) (map[string]any, error) { return nil, nil }, // with one, functions get a copy of the request
	}
	for key, want := range map[string]string{"[func:whole, body:k, func:whole]": "k=a,a,k=a", "[body:k, func:whole]": "a,k=a"} {
		s := newSite(t, options, "name: r, limits: 9/h, key: "+key)
		s.backend = echoBody
		equal(t, "body", s.post("/", strings.NewReader("k=a")).Body.String(), "k=a")
		equal(t, "key", strings.Join(s.keys, " "), want)
	}
}

func TestABodyThatAnotherHandlerUsedUpIsNoMissingKey(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 9/h, key: body:k, on_missing_key: skip")
	limited := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.FormValue("csrf")
		limited.ServeHTTP(w, r)
	})
	equal(t, "status", s.post("/", strings.NewReader("k=a"), asForm).Code, 500)
}

func TestForwardAuthRefusesABodySource(t *testing.T) {
	options := httplimit.Options{CountAll: true, Logger: slog.New(slog.DiscardHandler)}
	for _, rule := range []string{"name: r, limits: 9/h, key: body:k", "name: r, limits: 9/h, cost_from: body:k"} {
		if err := options.Check(parse(t, rule)); err == nil || !strings.Contains(err.Error(), "--upstream") {
			t.Errorf("%s: got %v, want the remedy", rule, err)
		}
		equal(t, "status", newSite(t, options, rule).post("/", strings.NewReader("k=1")).Code, 500)
	}
}

func TestAQueuedRequestKeepsTheBodyThatARuleRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httplimit.Options{}, "name: r, limits: 1/s, key: body:k, on_breach: delay")
		s.backend = echoBody
		for _, size := range []int{1, 100, 500_000} {
			body := "k=a&x=" + strings.Repeat("x", size)
			equal(t, "the same body", s.post("/", strings.NewReader(body)).Body.String() == body, true)
		}
	})
}

// Bodies are drawn from pieces that parsers disagree on. Go's own stand for the application's.
func TestTheKeyOfAnAdmittedBodyIsWhatGoReads(t *testing.T) {
	pieces := []string{
		`{`, `}`, `,`, `"email":"a"`, `{"email":"b"}`, `"Email":"c"`, `"\u0065mail":"d"`, `"x":"`, `"`, `"x":{"email":"e"}`,
		`{"x":"&email=f&"`, `{"email":"g",`, `email=h`, `&email=i`, `%65mail=j`, `&`, `;`, `x=`, ` `, `%`,
	}
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	s := newSite(t, httplimit.Options{}, "name: r, limits: unlimited, key: body:email, on_missing_key: skip")
	s.backend = func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var decoded struct{ Email string }
		_ = json.NewDecoder(bytes.NewReader(body)).Decode(&decoded) // a handler may ignore errors
		form, _ := url.ParseQuery(string(body))
		for _, read := range append(form["email"], decoded.Email) {
			if read = strings.TrimSpace(read); read != "" {
				compared++
				equal(t, "the key of "+string(body), strings.Join(s.keys, " "), read)
			}
		}
	}
	for range 20_000 {
		var body strings.Builder
		for range 1 + random.IntN(5) {
			body.WriteString(pieces[random.IntN(len(pieces))])
		}
		s.keys = nil
		s.post("/", strings.NewReader(body.String()), asForm)
	}
	equal(t, "enough were admitted", compared > 1000, true)
}
