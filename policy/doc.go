// Package policy describes what each client may do: rules, their limits and
// plans, and the requests that they apply to.
//
// A [Policy] comes from a YAML file ([Load], [Parse], [Watch]) or is built in
// code. Either way it passes the same checks, [Policy.Validate]. A valid
// policy's limits are in the range where Weir counts exactly, and its rule and
// plan names are safe in headers, metric labels and Redis keys.
//
// The package only describes: it matches no request and counts nothing. It
// cannot tell whether a function that a [Source] names exists. Fields that a
// file leaves out stay unset, and each field's comment gives its default.
//
// Time zones come from [time.LoadLocation]. A program that runs without a
// zone database, as in a scratch container, should import time/tzdata.
package policy
