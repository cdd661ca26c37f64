package gateway

import (
	"errors"
	"mime"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/keymap"
)

// The body reaches the application as it was sent, and servers differ in how they read
// one. So a field has a value only if every server that finds it must find that value.

// The reasons why a field has none. Each completes "The email field of the body ...".
var (
	errRepeated   = errors.New("is given more than once")
	errMisspelled = errors.New("is also, or only, given under another spelling of its name")
	errNotScalar  = errors.New("must be a string or a whole number")
	errNotText    = errors.New("must be UTF-8 without control characters, and escaped in a form")
	errInQuery    = errors.New("has another value in the query")
	errMalformed  = errors.New("cannot be read, because the body is not valid JSON or a valid form")
	errMediaType  = errors.New("cannot be read, because the Content-Type is not that of JSON or a form in UTF-8")
	errEncoded    = errors.New("cannot be read, because the body has a Content-Encoding")
)

const byteOrderMark = "\uFEFF"

// A document is a parsed body.
type document interface {
	// field returns "" if there is no such field. The name is a path with dots.
	field(name string) (string, error)
}

// A body is what rules can read of a request's body. Without a document or an error it is empty.
type body struct {
	document document
	// asciiOnly is set by a charset that agrees with UTF-8 only on ASCII.
	asciiOnly bool
	err       error
	// unread is why the protocol could not deliver it.
	unread *Denial
}

// bodyField returns the value of a body: source, or "" if the request has none.
func (in *reading[R]) bodyField(from *source) string {
	if in.preflight {
		return ""
	}
	if in.body == nil {
		in.body = in.readBody()
	}
	if in.body.unread != nil {
		in.refused = in.body.unread
		return ""
	}
	value, err := in.body.field(from.Name)
	if err == nil && !queryAgrees(in.protocol.RawQuery(in.request), from.Name, value) {
		err = errInQuery
	}
	if err != nil {
		in.complain("The " + describe(from.Source) + " " + err.Error() + ".")
		return ""
	}
	return value
}

// readBody looks at the headers first, so that it never waits for a stream that it could not read.
func (in *reading[R]) readBody() *body {
	request := in.request
	if in.isLent { // functions may have replaced the body of their copy
		request = in.lent
	}
	if !in.protocol.HasBody(request) {
		return &body{}
	}
	isEncoded := func(coding string) bool { return coding != "" && !strings.EqualFold(coding, "identity") }
	if slices.ContainsFunc(in.protocol.Header(request, "Content-Encoding"), isEncoded) {
		return &body{err: errEncoded}
	}
	format, err := formatOf(in.protocol.Header(request, "Content-Type"))
	if err != nil {
		return &body{err: err}
	}
	data, unread := in.protocol.Body(request)
	b := &body{asciiOnly: format.asciiOnly, unread: unread}
	if len(data) > 0 {
		b.document, b.err = format.parse(data)
	}
	return b
}

func (b *body) field(name string) (string, error) {
	if b.err != nil || b.document == nil {
		return "", b.err
	}
	value, err := b.document.field(name)
	if value = trim(value); err == nil && !isText(value, b.asciiOnly) {
		err = errNotText
	}
	return value, err
}

// trim removes what applications commonly do before they look a value up.
func trim(value string) string {
	return strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
}

// isText refuses the characters that some servers drop, replace or stop at.
func isText(value string, asciiOnly bool) bool {
	return !strings.ContainsFunc(value, func(r rune) bool {
		return unicode.IsControl(r) || r == utf8.RuneError || asciiOnly && r >= utf8.RuneSelf
	})
}

// A format is what a Content-Type says of a body.
type format struct {
	parse     func([]byte) (document, error)
	asciiOnly bool
}

func formatOf(lines []string) (f format, err error) {
	if len(lines) == 0 {
		return format{parse: parseJSONOrForm}, nil
	}
	mediaType, params, err := mime.ParseMediaType(lines[0])
	if err != nil || differ(lines) {
		return f, errMediaType
	}
	switch {
	case mediaType == "application/json", strings.HasSuffix(mediaType, "+json"):
		f.parse = parseJSON
	case mediaType == "application/x-www-form-urlencoded", mediaType == "text/plain":
		f.parse = parseJSONOrForm
	case mediaType == "multipart/form-data" && strings.Count(strings.ToLower(lines[0]), "boundary=") == 1 && !strings.Contains(lines[0], "*"):
		f.parse = func(data []byte) (document, error) { return parseMultipart(data, params["boundary"]) }
	default:
		return f, errMediaType
	}
	f.asciiOnly, err = checkCharset(params["charset"])
	return f, err
}

// checkCharset refuses one, such as UTF-16 or EBCDIC, in which even names read differently.
func checkCharset(name string) (asciiOnly bool, _ error) {
	switch strings.ToLower(name) {
	case "", "utf-8", "utf8":
		return false, nil
	case "us-ascii", "iso-8859-1", "windows-1252": // the defaults of some Java and .NET clients
		return true, nil
	}
	return false, errMediaType
}

// parseJSONOrForm is for the types under which curl and browsers send JSON by default. Many
// handlers decode JSON whatever the type, so a body that might be JSON is read both ways.
func parseJSONOrForm(data []byte) (document, error) {
	asForm, err := parseForm(string(data))
	if first := rune(data[0]); first < utf8.RuneSelf && (isLetterOrDigit(first) || strings.ContainsRune("_%$&", first)) {
		return asForm, err
	}
	asJSON, jsonErr := parseJSON(data)
	if jsonErr != nil || err != nil {
		return nil, errMalformed
	}
	return jsonAndForm{asJSON, asForm}, nil
}

// A jsonAndForm is JSON that was sent as a form.
type jsonAndForm struct{ json, form document }

func (d jsonAndForm) field(name string) (string, error) {
	if hidden, err := d.form.field(name); hidden != "" || err != nil {
		return "", errRepeated
	}
	return d.json.field(name)
}

// nameKey returns one spelling for the names that some server takes as the same. Go and
// ASP.NET ignore letter case, protobuf reads user_name as userName, PHP reads user.name as
// user_name, and C ends a name at a NUL. A first "_", "$" or "@" stays: _id is not id.
func nameKey(name string) string {
	name, _, _ = strings.Cut(keymap.FoldCase(name), "\x00")
	rest := strings.TrimLeft(name, "_$@")
	return name[:len(name)-len(rest)] + strings.Map(func(r rune) rune {
		if isLetterOrDigit(r) {
			return r
		}
		return -1
	}, rest)
}

func isLetterOrDigit(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
