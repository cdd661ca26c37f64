// Package weir is a rate limiter embedded in every process of a fleet. Decisions
// are local; Redis, consulted in the background, keeps the fleet to one limit
// within a stated error.
//
// This package has no API of its own. Start with
// [github.com/weir/weir/node], which decides requests by the rules of
// [github.com/weir/weir/policy]. For servers, there are
// [github.com/weir/weir/httplimit] and
// [github.com/weir/weir/grpclimit].
package weir
