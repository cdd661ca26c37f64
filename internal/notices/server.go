package notices

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// serverClient is a *redis.Client, for one server or Sentinel, or a type that embeds one.
type serverClient interface{ Options() *redis.Options }

// clusterClient is a *redis.ClusterClient, or a type that embeds one.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
}

// findServer returns the options for a connection of the channel's own.
//
// A Cluster passes each notice to all its servers, so any of them will do. One at
// random divides the writes to the nodes' sockets among them.
func (c *Channel) findServer() (*redis.Options, error) {
	switch client := c.client.(type) {
	case clusterClient:
		ctx, cancel := context.WithTimeout(c.ctx, answerTimeout)
		defer cancel()
		primary, err := client.MasterForKey(ctx, strconv.Itoa(rand.Int()))
		if err != nil {
			return nil, err
		}
		return ownOptions(primary.Options()), nil
	case serverClient:
		return ownOptions(client.Options()), nil
	}
	return nil, fmt.Errorf("a Redis client of type %T is not supported", c.client)
}

// ownOptions takes from a client's options the way to reach the server and log in.
// TLS, and Sentinel's choice of the primary, come with the dialer.
func ownOptions(o *redis.Options) *redis.Options {
	return &redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, OnConnect: o.OnConnect, ClientName: o.ClientName,

		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		Protocol: 2, DisableIdentity: true, // the shortest handshake
		PoolSize: 1, PipelinePoolSize: -1,
		DialerRetries: 1, MaxRetries: -1,
		DialTimeout: answerTimeout, ReadTimeout: answerTimeout, ContextTimeoutEnabled: true,
	}
}
