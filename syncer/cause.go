package syncer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/syncer/internal/runner"
)

// A Cause says in a few fixed words why Redis failed. It holds nothing from the
// error itself, so it is safe in a log, a status page or a metric's label.
type Cause string

// The causes. More may be added.
const (
	WrongPassword     Cause = "wrong password"
	MissingPermission Cause = "missing permission"
	OutOfMemory       Cause = "out of memory"
	ReadOnly          Cause = "read-only"
	NotReady          Cause = "not ready" // loading, busy, failing over, or unable to save
	WrongClient       Cause = "client and server disagree on Cluster mode"
	ProxyIgnoresTags  Cause = "proxy needs hash tags turned on"
	ProxyRefusesHello Cause = "proxy does not support HELLO"
	PoolExhausted     Cause = "connection pool exhausted" // the client's, so Redis may be well
	TLSFailure        Cause = "TLS failure"
	Unreachable       Cause = "unreachable"
	Timeout           Cause = "timeout"
	Canceled          Cause = "canceled"
	Unexpected        Cause = "unexpected error"
)

// Classify returns the cause of an error from a [Syncer], or "" for nil.
func Classify(err error) Cause {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, errIgnoresTags):
		return ProxyIgnoresTags
	case errors.Is(err, errNoHello):
		return ProxyRefusesHello
	case redis.IsAuthError(err) || says(err, "without any password configured"):
		return WrongPassword
	case redis.IsPermissionError(err) || says(err, "The user executing the script", "ACL failure"):
		return MissingPermission
	case redis.IsOOMError(err) || says(err, "-OOM "): // Redis 6.2 wraps the errors of a script
		return OutOfMemory
	case redis.IsReadOnlyError(err):
		return ReadOnly
	case says(err, "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "NOREPLICAS", "MISCONF", "max number of clients"):
		return NotReady
	case says(err, "CROSSSLOT", "MOVED", "cluster support disabled", "unknown command 'cluster'", "unknown command `cluster`"):
		return WrongClient
	case errors.Is(err, errPoolExhausted) || poolRefused(err):
		return PoolExhausted
	}
	return networkCause(err)
}

func networkCause(err error) Cause {
	network, isNetwork := errors.AsType[net.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted || says(err, "tls: "):
		return TLSFailure
	case errors.Is(err, context.Canceled):
		return Canceled
	case isNetwork && network.Timeout(), errors.Is(err, runner.ErrSilent):
		return Timeout
	case isNetwork, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, redis.ErrClosed),
		says(err, "sentinels", "cluster has no nodes"):
		return Unreachable
	}
	return Unexpected
}

// says is for the errors to which go-redis gives no type.
func says(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(err.Error(), phrase) {
			return true
		}
	}
	return false
}
