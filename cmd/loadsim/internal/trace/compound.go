package trace

import (
	"slices"
	"strings"
)

type parts [4]string

// compounds are the values that hold several columns.
var compounds = map[string]struct {
	columns []string
	split   func(text string) parts
}{
	"who":         {[]string{"client", "user", "host"}, splitWho},
	"request":     {[]string{"method", "path", "query", "host"}, splitRequest},
	"client:port": {[]string{"client"}, splitPort},
	"timers":      {[]string{"duration"}, lastTimer},
	"captures":    {[]string{"capture1", "capture2", "capture3", "capture4"}, splitCaptures},
	"bytes":       {[]string{"bytes"}, zeroForDash},
}

// splitWho reads "[host:port] client ident user". The client may be a list of forwarded addresses.
func splitWho(text string) parts {
	text, user := cutLastWord(text)
	text, _ = cutLastWord(text)
	if !strings.Contains(text, " ") {
		return parts{text, user}
	}
	words := strings.Fields(text)
	first := slices.IndexFunc(words, func(word string) bool { return isBareAddress(strings.TrimSuffix(word, ",")) })
	if first < 0 {
		first = len(words) - 1
	}
	last := first
	for last+1 < len(words) && (strings.HasSuffix(words[last], ",") || isBareAddress(strings.TrimSuffix(words[last+1], ","))) {
		last++
	}
	found := parts{strings.Join(words[first:last+1], " "), user}
	if first == 1 {
		found[2] = words[0]
	}
	return found
}

func cutLastWord(text string) (before, word string) {
	i := strings.LastIndexByte(text, ' ')
	return strings.TrimSpace(text[:i+1]), text[i+1:]
}

// splitRequest reads "GET /path?query HTTP/1.1".
func splitRequest(text string) parts {
	method, target, _ := strings.Cut(text, " ")
	target, _, _ = strings.Cut(target, " ")
	host, path, query := splitTarget(target)
	return parts{method, path, query, host}
}

// splitTarget splits a path or a whole URL. Unlike url.Parse, it takes whatever a client sent.
func splitTarget(target string) (host, path, query string) {
	path, query, _ = strings.Cut(target, "?")
	if path == "" || path[0] == '/' {
		return "", path, query
	}
	_, rest, absolute := strings.Cut(path, "://")
	if !absolute {
		return "", path, query
	}
	host, path = rest, "/"
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		host, path = rest[:i], rest[i:]
	}
	return strings.TrimSuffix(strings.TrimSuffix(host, ":443"), ":80"), path, query
}

// splitPort drops a port that is always there, even after an IPv6 address without brackets.
func splitPort(text string) parts {
	return parts{strings.Trim(text[:max(0, strings.LastIndexByte(text, ':'))], "[]")}
}

// lastTimer takes the total from HAProxy's "0/0/1/9/10".
func lastTimer(text string) parts { return parts{text[strings.LastIndexByte(text, '/')+1:]} }

// splitCaptures reads the request headers that HAProxy was told to capture: "{a|b}".
func splitCaptures(text string) (found parts) {
	text, _, _ = strings.Cut(strings.TrimPrefix(text, "{"), "}")
	for i := range found {
		found[i], text, _ = strings.Cut(text, "|")
	}
	return found
}

func zeroForDash(text string) parts {
	if text == "-" {
		return parts{"0"}
	}
	return parts{text}
}
