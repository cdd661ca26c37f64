package trace

import (
	"errors"
	"net/netip"
	"strings"
)

var errNotAccessLine = errors.New("not an access log line: want client - user [time] and the request")

func accessSource() lineFormat {
	columns := []string{"client", "user", "time", "method", "path", "status", "bytes", "referer", "agent", "query"}
	return lineFormat{source{format: AccessLog, columns: columns, defaultKey: "client"}, splitAccessLine}
}

func isAccessLine(text string) bool {
	cells, err := splitAccessLine(text)
	// A table may hold log lines in one of its cells.
	who, _ := cutAtStamp(text)
	inTable := strings.ContainsAny(strings.ReplaceAll(who, ", ", " "), ",;|\t")
	return err == nil && !inTable && kindOf(cells[2]) == dateAndTime
}

// splitAccessLine reads as far as the line goes, for servers cut long lines:
//
//	[host:port] client ident user [time] "method path protocol" status bytes "referer" "agent"
func splitAccessLine(text string) ([]string, error) {
	before, rest := cutAtStamp(text)
	stamp, rest, closed := strings.Cut(rest, "]")
	who := strings.Fields(before)
	if !closed || len(who) < 3 {
		return nil, errNotAccessLine
	}
	var request, status, size, referer, agent string
	for _, field := range []*string{&request, &status, &size, &referer, &agent} {
		*field, rest = cutAccessField(rest)
	}
	if size == "-" {
		size = "0"
	}
	method, target, _ := strings.Cut(request, " ")
	target, _, _ = strings.Cut(target, " ")
	path, query, _ := strings.Cut(target, "?")
	return []string{clientAmong(who[:len(who)-2]), who[len(who)-1], stamp, method, path, status, size, referer, agent, query}, nil
}

// cutAtStamp cuts at the bracket that opens the time. Lines copied from a web
// page have no-break spaces.
func cutAtStamp(text string) (before, after string) {
	before, after, _ = strings.Cut(strings.ReplaceAll(text, "\u00a0", " "), " [")
	return before, after
}

// clientAmong finds the client behind a virtual host or a syslog prefix, or at
// the head of an X-Forwarded-For list. It leaves out the client's port.
func clientAmong(fields []string) string {
	var client string
	for _, field := range fields {
		client = strings.TrimSuffix(field, ",")
		if _, err := netip.ParseAddr(client); err == nil {
			return client
		}
	}
	if addr, err := netip.ParseAddrPort(client); err == nil {
		return addr.Addr().String()
	}
	return client
}

// cutAccessField cuts off a word or a quoted string, whose escapes it keeps.
func cutAccessField(text string) (field, rest string) {
	text, quoted := strings.CutPrefix(strings.TrimSpace(text), `"`)
	if !quoted {
		field, rest, _ = strings.Cut(text, " ")
		return field, rest
	}
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}
