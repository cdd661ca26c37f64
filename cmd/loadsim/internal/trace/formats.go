package trace

import "time"

// A gateway says where one program's log keeps what.
type gateway struct {
	time string
	// client lists the columns that may name the client, best first.
	client []string
	// latency is in latencyUnit. It may add columns, as in "a+b".
	latency     string
	latencyUnit time.Duration
	// stampsEnd is set if the time is that of the request's end, and not of its start.
	stampsEnd bool
	// headers is what stands before a request header's name, if the log may hold any header.
	headers string
	// A line is a request only if its column kindColumn starts with kindPrefix.
	kindColumn, kindPrefix string
}

const (
	combined = `who... [time] "request" status bytes "referer" "agent"`
	envoy    = `bytes_received bytes duration upstream_time "forwarded_for" "agent" "request_id" "host" "upstream"`
	haproxy  = `client:port [time] frontend backend timers`
	elb      = `time balancer client:port target request_time target_time response_time status target_status bytes_received bytes "request" "agent"?`
)

// textFormats are the logs that give their values by position. Where one
// extends another, the longer comes first. See [template] for the notation.
var textFormats = []struct {
	format      Format
	template    string
	latency     string
	latencyUnit time.Duration
	stampsEnd   bool
}{
	{"Traefik log", combined + ` count "router" "upstream" duration`, "duration", time.Millisecond, false},
	{"ingress-nginx log", combined + ` bytes_received duration [upstream]`, "duration", time.Second, true},
	{AccessLog, combined + ` "forwarded_for"`, "", 0, false},
	{AccessLog, `who... [time] "request" status? bytes? "referer"? "agent"?`, "", 0, false},
	{"Istio log", `[time] "request" status flags details termination "failure" ` + envoy + ` cluster _ _ client`, "duration", time.Millisecond, false},
	{"Envoy log", `[time] "request" status flags ` + envoy, "duration", time.Millisecond, false},
	{"HAProxy log", haproxy + ` status bytes _ _ termination connections queues captures... "request"`, "duration", time.Millisecond, false},
	{"HAProxy TCP log", haproxy + ` bytes termination connections queues`, "duration", time.Millisecond, false},
	{"AWS ALB log", `type ` + elb + ` _? _? target_group? "trace_id"? "domain"? "_"? _? request_created?`, "request_time+target_time+response_time", time.Second, true},
	{"AWS ELB log", elb, "request_time+target_time+response_time", time.Second, false},
	{"AWS NLB log", `type version time balancer listener client:port target duration _ bytes_received bytes`, "duration", time.Millisecond, true},
}

// jsonGateways are known by having their time column and one of their client columns.
var jsonGateways = []gateway{
	{ // Caddy
		time: "ts", client: []string{"request.client_ip", "request.remote_ip", "request.remote_addr"},
		latency: "duration", latencyUnit: time.Second, stampsEnd: true, headers: "request.headers.",
		kindColumn: "logger", kindPrefix: "http.log.access",
	},
	{ // Traefik
		time: "StartUTC", client: []string{"ClientHost", "ClientAddr"},
		latency: "Duration", latencyUnit: time.Nanosecond, headers: "request_",
	},
	{ // Envoy, Istio and Envoy Gateway
		time: "start_time", client: []string{"downstream_remote_address", "x_forwarded_for"},
		latency: "duration", latencyUnit: time.Millisecond,
	},
	{ // Kong
		time: "started_at", client: []string{"client_ip"},
		latency: "latencies.request", latencyUnit: time.Millisecond, headers: "request.headers.",
	},
	// These choose their own name for the time.
	{client: []string{"downstream_remote_address"}, latency: "duration", latencyUnit: time.Millisecond},   // Envoy
	{client: []string{"remote_addr"}, latency: "request_time", latencyUnit: time.Second, stampsEnd: true}, // nginx
	{client: []string{"c-ip"}, latency: "time-taken", latencyUnit: time.Second, stampsEnd: true},          // CloudFront
}

// usualNames are what logs and tables call each field, best first.
var usualNames = map[Field][]string{
	Client: {
		"client_ip", "remote_addr", "remote_ip", "remote_address", "client_addr", "client_address", "c-ip", "source_ip", "src_ip",
		"ip", "ip_address", "request.client_ip", "request.remote_ip", "httpRequest.remoteIp", "ClientHost", "client:port",
		"downstream_remote_address", "downstream_direct_remote_address", "client",
	},
	Method: {"method", "request_method", "http_method", "cs-method", "httpRequest.requestMethod", "verb"},
	Host:   {"x-host-header", "host", "authority", "http_host", "request_host", "cs-host", "request.headers.host"},
	Path: {
		"path", "request_uri", "request_path", "uri", "cs-uri-stem", "cs-uri", "url", "request_url", "http_path",
		"x-envoy-origin-path", "httpRequest.requestUrl",
	},
	Query:   {"query", "query_string", "args", "cs-uri-query"},
	Status:  {"status", "status_code", "response_code", "response_status", "http_status", "sc-status", "DownstreamStatus", "httpRequest.status"},
	Latency: {"latency", "duration", "request_time", "response_time", "elapsed", "time-taken", "httpRequest.latency"},

	Header("User-Agent"): {"agent", "httpRequest.userAgent"},
	Header("Referer"):    {"referrer"},
	forwardedFor:         {"forwarded_for", "xff"},
}

const forwardedFor Field = headerPrefix + "X-Forwarded-For"

// headerPrefixes are what logs put before the name of a request header.
var headerPrefixes = []string{"request.headers.", "req.headers.", "headers.", "http_", "request_", "cs-", ""}
