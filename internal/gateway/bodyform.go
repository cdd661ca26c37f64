package gateway

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// maxFormFields is as many as net/url parses.
const maxFormFields = 10_000

// A form is the fields of a URL-encoded or a multipart body.
type form []formField

type formField struct {
	name, value string
	// unclear says that servers read the name or the value in different ways.
	unclear bool
}

func (f form) field(name string) (value string, err error) {
	found, spelling := false, spellingsOf(name)
	for _, field := range f {
		switch {
		case !spelling.resembles(field.name):
		case !spelling.is(field.name):
			return "", errMisspelled
		case found:
			return "", errRepeated
		case field.unclear:
			return "", errNotText
		default:
			value, found = field.value, true
		}
	}
	return value, nil
}

// spellings are the names that a form may have for the field user.email: that, as Spring and
// ASP.NET write it, and user[email], as Rails, PHP and Express do.
type spellings struct{ dotted, bracketed, key, parameter string }

func spellingsOf(name string) spellings {
	bracketed := name
	if first, rest, nested := strings.Cut(name, "."); nested {
		bracketed = first + "[" + strings.ReplaceAll(rest, ".", "][") + "]"
	}
	return spellings{name, bracketed, nameKey(name), parameterName(name)}
}

func (s spellings) is(name string) bool { return name == s.dotted || name == s.bracketed }

// resembles also holds for email[0] and email[x], which make a list or a map of the field.
func (s spellings) resembles(name string) bool {
	parts := strings.SplitAfterN(name, "[", strings.Count(s.dotted, ".")+3)
	for end := range parts {
		if nameKey(strings.Join(parts[:end+1], "")) == s.key {
			return true
		}
	}
	return parameterName(name) == s.parameter
}

// queryAgrees reports whether a query gives a body's field no other value. Rails, servlets
// and Go's FormValue look for a field in both, and not in the same order.
func queryAgrees(query, name, value string) bool {
	if query == "" {
		return true
	}
	spelling := spellingsOf(name)
	for p := range parameters(query) {
		if field := p.field(); spelling.resembles(field.name) && (field.unclear || trim(field.value) != value) {
			return false
		}
	}
	return true
}

func parseForm(text string) (f form, _ error) {
	for p := range parameters(text) {
		if f = append(f, p.field()); len(f) > maxFormFields {
			return nil, errMalformed
		}
	}
	return f, nil
}

func (p parameter) field() formField {
	value, agreed := p.value()
	_, err := url.QueryUnescape(p.name)
	return formField{name: unescapeLeniently(p.name), value: value, unclear: !agreed || p.hidden || err != nil}
}

// disposition is a part's Content-Disposition as browsers and HTTP libraries write it.
// Servers agree on little beyond that.
var disposition = regexp.MustCompile(`^form-data; ?name=(?:"([^"\\;=]*)"|([\w.-]+))((?:; ?filename\*?=(?:"[^"=]*"|[^"=; ]+))*)$`)

// parseMultipart refuses a body in which a more lenient parser could find other parts: one
// with text before the first part, or with a boundary or a disposition that is not a part's.
func parseMultipart(data []byte, boundary string) (document, error) {
	delimiter := []byte("--" + boundary)
	if !bytes.HasPrefix(data, delimiter) {
		return nil, errMalformed
	}
	var f form
	for parts := multipart.NewReader(bytes.NewReader(data), boundary); ; {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || len(f) == maxFormFields {
			return nil, errMalformed
		}
		field, err := readPart(part)
		if err != nil {
			return nil, errMalformed
		}
		f = append(f, field)
	}
	if bytes.Count(data, delimiter) != len(f)+1 || bytes.Count(bytes.ToLower(data), []byte("content-disposition")) != len(f) {
		return nil, errMalformed
	}
	// Such a field names the charset of the others.
	if charset, err := f.field("_charset_"); err != nil || !isUTF8(charset) {
		return nil, errMediaType
	}
	return f, nil
}

func isUTF8(charset string) bool {
	asciiOnly, err := checkCharset(charset)
	return err == nil && !asciiOnly
}

func readPart(part *multipart.Part) (formField, error) {
	match := disposition.FindStringSubmatch(part.Header.Get("Content-Disposition"))
	if match == nil {
		return formField{}, errMalformed
	}
	written := match[1] + match[2]
	field := formField{name: unescapeLeniently(written), unclear: true}
	if isFile := match[3] != ""; isFile {
		return field, nil
	}
	value, err := io.ReadAll(part)
	field.value = string(value)
	field.unclear = field.name != written || !isVerbatim(part, field.value)
	return field, err
}

// isVerbatim reports whether a part's headers ask for no decoding that would change its value.
func isVerbatim(part *multipart.Part, value string) bool {
	for _, contentType := range part.Header["Content-Type"] {
		mediaType, params, err := mime.ParseMediaType(contentType)
		asciiOnly, charsetErr := checkCharset(params["charset"])
		if err != nil || charsetErr != nil || mediaType != "text/plain" || !isText(trim(value), asciiOnly) {
			return false
		}
	}
	return all(part.Header["Content-Transfer-Encoding"], func(coding string) bool {
		return slices.Contains([]string{"7bit", "8bit", "binary"}, strings.ToLower(coding))
	})
}
