package server

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/weir/weir/gossip"
)

// Config is the flags of weir serve. Their tags hold the defaults: Run supplies none.
type Config struct {
	Policy string `required:"" placeholder:"FILE" predictor:"file" help:"The policy file. It is reloaded when it changes."`

	Listen          string   `group:"Requests" placeholder:"ADDR" help:"Where to serve HTTP."`
	Upstream        string   `group:"Requests" placeholder:"URL" help:"The service to proxy to. With none, requests are forward-auth checks."`
	RLS             string   `group:"Requests" name:"rls" placeholder:"ADDR" help:"Where to serve Envoy's rate limit service."`
	RLSOmitHeaders  bool     `group:"Requests" name:"rls-omit-headers" help:"Leave the limit headers to Envoy's enable_x_ratelimit_headers."`
	TrustedProxy    []string `group:"Requests" placeholder:"CIDR" help:"Proxies whose forwarding headers are believed."`
	ForwardedHeader string   `group:"Requests" default:"X-Forwarded-For" help:"The header in which they give the client's address."`
	DenialStatus    int      `group:"Requests" placeholder:"CODE" help:"Refuse forward-auth checks with this status: 403 for nginx."`
	CORSOrigin      []string `group:"Requests" name:"cors-origin" placeholder:"ORIGIN" help:"Origins whose scripts may read a denial, or * for all."`

	JWTSecret   string   `group:"Tokens, for jwt: sources" name:"jwt-secret" placeholder:"SECRET" help:"The HMAC secret that signs them."`
	JWTKey      string   `group:"Tokens, for jwt: sources" name:"jwt-key" placeholder:"FILE" predictor:"file" help:"Or their public keys, as PEM."`
	JWKSURL     string   `group:"Tokens, for jwt: sources" name:"jwks-url" placeholder:"URL" help:"Or where their issuer publishes its keys, which may rotate."`
	JWTIssuer   string   `group:"Tokens, for jwt: sources" name:"jwt-issuer" placeholder:"ISS" help:"The issuer that they must name."`
	JWTAudience string   `group:"Tokens, for jwt: sources" name:"jwt-audience" placeholder:"AUD" help:"The audience that they must name."`
	JWTFrom     []string `group:"Tokens, for jwt: sources" name:"jwt-from" placeholder:"SOURCE" help:"Where they may be, beside Authorization: cookie:NAME, query:NAME or header:NAME."`

	Redis           string        `group:"Fleet" placeholder:"URL" help:"redis://, redis+sentinel:// or redis+cluster://, with rediss for TLS. With none, the peers keep the counts, or the node runs alone."`
	Prefix          string        `group:"Fleet" default:"weir" help:"The fleet's name, which starts its Redis keys."`
	SyncInterval    time.Duration `group:"Fleet" default:"200ms" help:"How often a busy key renews its lease, or reports to Redis."`
	MaxWait         time.Duration `group:"Fleet" default:"20ms" help:"The longest that a decision waits for Redis."`
	ExpectedNodes   int           `group:"Fleet" default:"1" help:"The fleet's size, for a node that starts with Redis down."`
	Gossip          string        `group:"Fleet" placeholder:"ADDR" help:"Where to gossip, over TCP and UDP. Peers stand in for Redis in an outage, or if there is none."`
	GossipAdvertise string        `group:"Fleet" placeholder:"ADDR" help:"Where peers reach this node, if not there."`
	GossipSeed      []string      `group:"Fleet" placeholder:"HOST" help:"Peers or DNS names to join. They are needed without Redis, and by a node that starts in an outage."`
	GossipSecret    string        `group:"Fleet" placeholder:"SECRET" help:"At least 16 bytes. Required beyond loopback."`

	Webhook       string `group:"Thresholds, for notify_at" placeholder:"URL" help:"Where to post them."`
	WebhookSecret string `group:"Thresholds, for notify_at" placeholder:"SECRET" help:"The HMAC secret that signs them."`

	Admin      string `group:"Admin" placeholder:"ADDR" help:"Where to serve metrics, health and queries."`
	AdminToken string `group:"Admin" placeholder:"TOKEN" help:"Guards usage, reset and top. Beyond loopback they are refused without one."`

	MaxKeys            int           `group:"Bounds" default:"1000000" help:"The most keys in memory."`
	MaxBodyBytes       int64         `group:"Bounds" default:"67108864" help:"The largest request body to proxy, or 0 for any."`
	MaxParsedBodyBytes int64         `group:"Bounds" default:"1048576" help:"The largest body in which a rule looks for a body: field."`
	ReadTimeout        time.Duration `group:"Bounds" default:"10s" help:"How long a client may take over its headers, and over each KiB of body."`
	WriteTimeout       time.Duration `group:"Bounds" default:"1m" help:"How long a client may leave a part of a response unread."`
	UpstreamTimeout    time.Duration `group:"Bounds" default:"5m" help:"How long the upstream may take to begin a response."`
	DrainTimeout       time.Duration `group:"Bounds" default:"20s" help:"How long requests may go on after SIGTERM."`
}

// check refuses flags that contradict each other, or that would do nothing.
func (c *Config) check() error {
	switch {
	case c.Listen == "" && c.RLS == "":
		return errors.New("nothing to serve: give --listen, --rls or both")
	case c.RLSOmitHeaders && c.RLS == "":
		return errors.New("--rls-omit-headers needs --rls")
	case c.Upstream != "" && c.Listen == "":
		return errors.New("--upstream needs --listen")
	case c.Listen == "" && (c.JWKSURL != "" || len(c.JWTFrom) > 0 || len(c.CORSOrigin) > 0):
		return errors.New("--jwks-url, --jwt-from and --cors-origin need --listen")
	case len(c.JWTFrom) > 0 && c.JWKSURL+c.JWTSecret+c.JWTKey == "":
		return errors.New("--jwt-from needs --jwks-url, --jwt-secret or --jwt-key")
	case c.JWKSURL != "" && c.JWTSecret+c.JWTKey != "":
		return errors.New("--jwks-url cannot go with --jwt-secret or --jwt-key")
	case c.DenialStatus != 0 && c.Upstream != "":
		return errors.New("--denial-status is for forward auth, and cannot go with --upstream")
	case c.DenialStatus != 0 && (c.DenialStatus < http.StatusBadRequest || c.DenialStatus > 599):
		return errors.New("--denial-status must be from 400 to 599")
	case c.Gossip == "" && (c.GossipAdvertise != "" || len(c.GossipSeed) > 0):
		return errors.New("--gossip-advertise and --gossip-seed need --gossip")
	case c.WebhookSecret != "" && c.Webhook == "":
		return errors.New("--webhook-secret needs --webhook")
	case c.ExpectedNodes > 1 && c.Gossip == "" && c.Redis == "":
		return errors.New("--expected-nodes needs --redis or --gossip: with neither, each node limits alone")
	case c.MaxWait <= 0:
		return errors.New("--max-wait must be positive; for a rule that never waits, write max_wait: 0 in the policy")
	case min(c.SyncInterval, c.ReadTimeout, c.WriteTimeout, c.UpstreamTimeout) <= 0:
		return errors.New("--sync-interval, --read-timeout, --write-timeout and --upstream-timeout must be positive")
	case c.MaxParsedBodyBytes <= 0:
		return errors.New("--max-parsed-body-bytes must be positive, because such a body is held in memory")
	case c.MaxBodyBytes < 0 || c.DrainTimeout < 0:
		return errors.New("--max-body-bytes and --drain-timeout cannot be negative")
	}
	return nil
}

func (c *Config) upstreamURL() (*url.URL, error) {
	u, err := url.Parse(c.Upstream)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, errors.New("--upstream must be like http://HOST:PORT or https://HOST/PATH, with no user or password")
	}
	return u, nil
}

func (c *Config) gossipConfig() *gossip.Config {
	if c.Gossip == "" {
		return nil
	}
	return &gossip.Config{Bind: c.Gossip, Advertise: c.GossipAdvertise, Secret: c.GossipSecret, Seeds: c.GossipSeed}
}
