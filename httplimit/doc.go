// Package httplimit puts a node's policy in front of an http.Handler, and behind an
// http.Client.
//
//	handler = httplimit.Middleware(n, httplimit.Options{})(handler)
//
// # What is guaranteed
//
// Every rule that matches a request applies, and a denial charges none of them.
// Another spelling of a path does not avoid a rule, forwarding headers count only
// from trusted proxies, and claims only from verified tokens. A rule that cannot be
// applied refuses its requests rather than let them through. No text of a client's
// is copied to a response or a log.
//
// # What is not
//
// The middleware does not authenticate. A header, cookie, query parameter, body field
// or bearer token is whatever the client sent, and each new value is a new key: check
// it first, or add a rule on the address. Connections are not limited, nor are bodies
// that no rule reads; a stream or a WebSocket is one request.
package httplimit
