// Package exact is a plain central rate limiter, against which a fleet is scored.
//
// It works in whole numbers, never rounds, and shares no arithmetic with the engine.
// The caller keeps a [Use] for each key, and passes the time in: Unix microseconds,
// which never go back. Nothing here is safe for concurrent use.
package exact
