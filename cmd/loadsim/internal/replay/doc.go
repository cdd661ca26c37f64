// Package replay applies a policy to recorded traffic, and tells whom it would throttle.
//
// A [Policy] reads each request of a log with the gateway's own code, so its matches,
// keys, plans and costs are those of production. [Assess] and [Suggest] decide with
// the exact limiter: their answers are about the policy, and depend on no fleet or seed.
//
// A log tells less than a live request. Where it lacks what a rule matches on or is
// keyed by, [Bind] fails. Where it lacks a plan, a cost or a status, the rule's
// default applies, and a note says so. Both name the flag that would supply it.
package replay
