// Package redisurl makes a Redis client from one URL, with the options that suit
// Weir. The scheme names the mode, which is never guessed:
//
//	redis://user:password@host:6379/0
//	redis+cluster://user:password@host:6379?addr=host2:6379
//	redis+sentinel://host:26379/0?addr=host2:26379&master_name=main&password=secret
//
// Write rediss for TLS. The parameters ca_file, cert_file and key_file then name PEM
// files: the authority to trust in place of the system's, and a client certificate.
// Each server of a Sentinel or Cluster needs a certificate for its own name. One that
// is known only by its IP address may have a certificate for the URL's host instead.
// Other parameters are go-redis's. In a Sentinel URL, the user and password before
// the host are the sentinels', and those in the parameters are the servers'.
//
// No error quotes any part of the URL that could be a password.
package redisurl

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A node has its own deadlines and backoff. These only keep a dead connection from
// holding its place in the pool.
const (
	dialTimeout = time.Second
	readTimeout = 3 * time.Second
	dialTries   = 1
	idleTime    = time.Minute // less than load balancers wait to drop a connection unannounced
)

// maxPoolSize is far beyond any use, and short of the sizes at which go-redis panics.
const maxPoolSize = 1 << 16

// Open returns a client for a URL. It does not wait for the server.
func Open(rawURL string) (redis.UniversalClient, error) {
	client, err := open(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, fmt.Errorf("the Redis URL %w", err)
	}
	return client, nil
}

func open(rawURL string) (redis.UniversalClient, error) {
	scheme, _, hasScheme := strings.Cut(strings.ToLower(rawURL), "://")
	transport, mode, _ := strings.Cut(scheme, "+")
	build := map[string]func(string, tlsFiles) (redis.UniversalClient, error){
		"": standalone, "cluster": cluster, "sentinel": sentinel,
	}[mode]
	if !hasScheme || build == nil || transport != "redis" && transport != "rediss" {
		return nil, errors.New("must start with redis://, redis+sentinel:// or redis+cluster://, with rediss for TLS")
	}
	// A password with a bare / ? or # is cut there, and its rest lands in another
	// part of the URL, which the parsers' errors would quote.
	u, err := url.Parse(rawURL)
	if err != nil || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") || strings.Contains(u.Host, ",") {
		return nil, errors.New("is malformed: percent-encode the password, and give further servers as ?addr=HOST:PORT")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("has malformed parameters: percent-encode their values")
	}
	if err := checkPoolSizes(query); err != nil {
		return nil, err
	}
	files := tlsFiles{take(query, "ca_file"), take(query, "cert_file"), take(query, "key_file")}
	if transport == "redis" && files != (tlsFiles{}) {
		return nil, errors.New("names TLS files, so its scheme must start with rediss")
	}
	u.Scheme, u.RawQuery = transport, query.Encode()
	return build(u.String(), files)
}

func checkPoolSizes(query url.Values) error {
	for _, name := range []string{
		"pool_size", "min_idle_conns", "max_idle_conns", "max_active_conns", "max_concurrent_dials",
		"pipeline_pool_size", "pipeline_min_idle_conns",
	} {
		for _, value := range query[name] {
			if n, err := strconv.Atoi(value); err == nil && (n < -1 || n > maxPoolSize) {
				return fmt.Errorf("has %s out of range: the most is %d", name, maxPoolSize)
			}
		}
	}
	return nil
}

func take(query url.Values, name string) string {
	defer query.Del(name)
	return query.Get(name)
}

// refused keeps only the kind of a go-redis error, such as "unexpected option". What
// follows it may be the tail of a password with a bare & in it.
func refused(err error) error {
	kind, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
	return fmt.Errorf("does not suit its scheme: %s", kind)
}

func standalone(rawURL string, files tlsFiles) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, refused(err)
	}
	if err := files.load(o.TLSConfig); err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DialerRetries = true, dialTries
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(o.ReadTimeout, readTimeout)
	o.ConnMaxIdleTime = cmp.Or(o.ConnMaxIdleTime, idleTime)
	return redis.NewClient(o), nil
}

func cluster(rawURL string, files tlsFiles) (redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(rawURL)
	if err != nil {
		return nil, refused(err)
	}
	if err := files.load(o.TLSConfig); err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DialerRetries = true, dialTries
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(o.ReadTimeout, readTimeout)
	o.ConnMaxIdleTime = cmp.Or(o.ConnMaxIdleTime, idleTime)
	o.Dialer = dialerForManyHosts(o.TLSConfig)
	return redis.NewClusterClient(o), nil
}

func sentinel(rawURL string, files tlsFiles) (redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(rawURL)
	if err != nil {
		return nil, refused(err)
	}
	if o.MasterName == "" {
		return nil, errors.New("needs ?master_name=NAME for Sentinel")
	}
	if o.RouteByLatency || o.RouteRandomly || o.ReplicaOnly {
		return nil, errors.New("cannot have route_by_latency, route_randomly or replica_only: Weir uses only the primary")
	}
	if err := files.load(o.TLSConfig); err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DialerRetries = true, dialTries
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(o.ReadTimeout, readTimeout)
	o.ConnMaxIdleTime = cmp.Or(o.ConnMaxIdleTime, idleTime)
	o.Dialer = dialerForManyHosts(o.TLSConfig)
	return redis.NewFailoverClient(o), nil
}
