package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// serverWord marks the name of a column whose ports are worth keeping.
var serverWord = regexp.MustCompile(`\b(upstream|backend|target|server|host|authority|local|destination|dst)\b`)

func isBareAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func hasPort(text string) bool {
	_, err := netip.ParseAddrPort(text)
	return err == nil
}

func isAddress(text string) bool { return isBareAddress((&addresses{}).clean(text)) }

func hasAddressInside(text string) bool { return slices.ContainsFunc(strings.Fields(text), isAddress) }

// addresses cleans the client addresses of one log.
type addresses struct {
	end  string // of a forwarded list: "first", "last", or empty if the user has not said
	list string // the first such list that was met
}

func newAddresses(end string) (*addresses, error) {
	if end = strings.ToLower(end); end != "" && end != "first" && end != "last" {
		return nil, fmt.Errorf("--forwarded %q: want first or last", end)
	}
	return &addresses{end: end}, nil
}

// clean returns one address, without a port and in its usual spelling. Text that
// is no address stays as it is, but for a log's "-".
func (a *addresses) clean(text string) string {
	if text == "-" {
		return ""
	}
	if isDotted(text) {
		return text
	}
	if i := strings.IndexAny(text, ", "); i > 0 && isAddress(text[:i]) || strings.HasPrefix(text, "unknown,") {
		if a.list = cmp.Or(a.list, text); a.end == "last" {
			text = text[strings.LastIndexAny(text, ", ")+1:]
		} else {
			text = text[:i]
		}
	}
	host, port, found := strings.Cut(text, ":")
	if !found {
		return text
	}
	if !strings.Contains(port, ":") {
		if isBareAddress(host) {
			return host
		}
		return text
	}
	if host, _, found = strings.Cut(text, "]"); found {
		host = strings.TrimPrefix(host, "[")
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	return text
}

// isDotted reports whether text has only digits and dots, as nearly every client has.
func isDotted(text string) bool {
	for i := range len(text) {
		if text[i] < '.' || text[i] > '9' {
			return false
		}
	}
	return true
}

// mostly reports whether over half of a column's values in the sample pass a test.
func (s *source) mostly(c column, pass func(string) bool) bool {
	lead := 0
	for _, text := range (selection{c}).values(s.sample) {
		if pass(text) {
			lead++
		} else if text != "-" {
			lead--
		}
	}
	return lead > 0
}

// clientColumn returns the column of client addresses, if any. It is sure unless
// only the column's name suggests it.
func (s *source) clientColumn(opts Options) (found selection, sure bool, err error) {
	if name := opts.Fields[Client]; name != "" {
		found, err = s.selectColumn(Client, name)
		return found, true, err
	}
	var known selection
	for _, name := range s.gateway.client {
		known = append(known, s.first(name)...)
	}
	if len(known) > 0 {
		i := slices.IndexFunc(known, func(c column) bool { return len(selection{c}.values(s.sample)) > 0 })
		return selection{known[max(i, 0)]}, true, nil
	}
	for _, name := range usualNames[Client] {
		if found = s.first(name); found != nil && s.mostly(found[0], isAddress) {
			return found, false, nil
		}
	}
	return nil, false, nil
}

// chooseKey resolves --key, or takes a log's client.
func (b *builder) chooseKey(src *source, opts Options) (err error) {
	client, sure, err := src.clientColumn(opts)
	switch {
	case err != nil, opts.Key == SingleKey && src.named(SingleKey) == nil:
	case opts.Key != "":
		b.key, err = src.selectColumns("--key", opts.Key)
	case sure:
		b.key, b.keyIsGuess = client, opts.Fields[Client] == ""
	default:
		if found := src.where(func(c column) bool { return src.mostly(c, isAddress) }); found != nil {
			b.warn("all requests count against one key, though %s holds addresses: name the key with --key, or confirm with --key all",
				quote(append(client, found...)[0].name))
		} else if found := src.where(func(c column) bool { return src.mostly(c, hasAddressInside) }); found != nil && src.headerLine == 0 && src.isTable() {
			b.warn("the file is read as a table with one key, though column %s has addresses among its words: if it is a text log, describe its lines with --log-format, or else confirm with --key all",
				found[0].name)
		}
	}
	for _, c := range b.key {
		isClient := slices.Contains(client, c) || slices.Contains(src.headerColumn(forwardedFor), c) ||
			!serverWord.MatchString(words(c.name)) && src.mostly(c, hasPort)
		b.keyIsAddress = append(b.keyIsAddress, isClient)
	}
	if b.keyIsGuess {
		b.doubtClient(src, client[0])
	}
	return err
}

// doubtClient warns if the sample suggests that a log's client is not the real one.
func (b *builder) doubtClient(src *source, client column) {
	if values := (selection{client}).values(src.sample); !src.mostly(client, isAddress) {
		if i := slices.IndexFunc(values, func(text string) bool { return text != "-" && !isAddress(text) }); i >= 0 {
			b.warn("the client %s is no address: if it is no client either, name the key with --key", quote(values[i]))
		}
	}
	for _, forwarded := range src.headerColumn(forwardedFor) {
		for _, r := range src.sample {
			first := &addresses{}
			if claimed := first.clean(forwarded.text(r)); isBareAddress(claimed) && claimed != first.clean(client.text(r)) {
				b.warn("line %d has the client %s, but was forwarded for %s: behind a proxy, give --client %s; otherwise confirm with --client %s",
					r.line, quote(client.text(r)), quote(claimed), flagValue(forwarded.name), flagValue(client.name))
				return
			}
		}
	}
}

// doubtKeys warns of what shows only in the whole log.
func (b *builder) doubtKeys() {
	if a := b.addresses; a.list != "" && a.end == "" {
		b.warn("the client of a list such as %s is taken to be its first address, which a client can forge: give --forwarded first or --forwarded last", quote(a.list))
	}
	if t := &b.trace; b.parts[0].keyIsGuess && len(t.Keys) == 1 && len(t.Requests) > 1 {
		b.warn("every request is from %s, which may be a proxy: name the clients with --client or --key", quote(t.Keys[0]))
	}
}

// flagValue spells a column's name so that a shell takes it as it is. Names match whatever their punctuation.
func flagValue(name string) string {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") == "" {
		return name
	}
	return strings.ReplaceAll(words(name), " ", "-")
}
