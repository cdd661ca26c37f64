// Package grpclimit applies a node's policy to a gRPC server, with interceptors, and
// to Envoy, as its rate limit service.
//
// # What is guaranteed
//
// Every rule that matches a call applies, and a denial charges none of them.
// Forwarding metadata counts only from trusted proxies, and claims only from
// verified tokens. A rule that cannot be applied refuses its calls rather than let
// them through.
//
// # What is not
//
// Nothing here authenticates. A stream is one call, however many messages it
// carries. The rate limit service believes whoever calls it, so only Envoy should
// be able to reach it.
package grpclimit
