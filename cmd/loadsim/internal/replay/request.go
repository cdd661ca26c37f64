package replay

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

// A requestReader shows the rows of a log to the gateway as requests.
type requestReader struct {
	log                               *trace.Trace
	client, method, host, path, query *trace.Values // nil where the log lacks them

	// These stand in for sources that the gateway cannot read from a row.
	keyFuncs map[string]func(trace.Request) string
	headers  map[string]*trace.Values
}

func newRequestReader(log *trace.Trace) *requestReader {
	return &requestReader{
		log: log, client: log.Values(trace.Client), method: log.Values(trace.Method), host: log.Values(trace.Host),
		path: log.Values(trace.Path), query: log.Values(trace.Query),
		keyFuncs: map[string]func(trace.Request) string{}, headers: map[string]*trace.Values{},
	}
}

func valueOf(values *trace.Values, row trace.Request) string {
	if values == nil {
		return ""
	}
	return values.Of(row)
}

func (r *requestReader) rowKey(row trace.Request) string { return r.log.Keys[row.Key] }

// keyFunc returns a source that gives a part of a key.
func (r *requestReader) keyFunc(read func(trace.Request) string) policy.Source {
	name := strconv.Itoa(len(r.keyFuncs))
	r.keyFuncs[name] = read
	return policy.Source{Kind: policy.FromFunc, Name: name}
}

// asHeader returns a source that the gateway reads, and checks, as it does a header.
func (r *requestReader) asHeader(f trace.Field) policy.Source {
	name := "column " + strconv.Itoa(len(r.headers)) // no real header has a space
	r.headers[name] = r.log.Values(f)
	return policy.Source{Kind: policy.FromHeader, Name: name}
}

func (r *requestReader) protocol() gateway.Protocol[trace.Request] {
	return gateway.Protocol[trace.Request]{
		Header: r.header,
		Query: func(row trace.Request, name string) []string {
			return gateway.QueryValues(valueOf(r.query, row), name)
		},
		Address: func(row trace.Request) netip.Addr {
			addr, _ := netip.ParseAddr(valueOf(r.client, row)) // ClientName has what is no address
			return addr.WithZone("")
		},
		ClientName: func(row trace.Request) string { return valueOf(r.client, row) },
		KeyFuncs:   r.keyFuncs,
	}
}

func (r *requestReader) header(row trace.Request, name string) []string {
	values := r.headers[name]
	if values == nil {
		values = r.log.Values(trace.Header(name))
	}
	switch value := valueOf(values, row); {
	case value == "":
		return nil
	case name == "Host":
		return []string{gateway.HostName(value)}
	default:
		return []string{value}
	}
}

// target takes the path for the gRPC method too, which is how a proxy logs a call.
func (r *requestReader) target(row trace.Request) gateway.Target {
	path := valueOf(r.path, row)
	if strings.Contains(path, "%") {
		if u, err := url.ParseRequestURI(path); err == nil {
			path = gateway.RoutedPath(u)
		}
	}
	return gateway.Target{Host: valueOf(r.host, row), Method: valueOf(r.method, row), Path: path, GRPCMethod: path}
}
