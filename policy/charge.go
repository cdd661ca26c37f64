package policy

import "errors"

// A Charging says which requests use up a rule's limits.
type Charging string

// The ways to charge. The empty string means ChargeAdmitted.
const (
	// ChargeAdmitted charges only the requests that fit.
	ChargeAdmitted Charging = "admitted"
	// ChargeAlways also records the cost of a request that is denied, by this
	// rule or by another, as debt if need be.
	ChargeAlways Charging = "always"
)

const deniedStatus = 429

func chargings() []Charging { return []Charging{ChargeAdmitted, ChargeAlways} }

func (r *Rule) validateCharge() error {
	if r.Charge == ChargeAlways && !r.Count.Includes(deniedStatus) {
		return errors.New("always charges denied requests, but count leaves out their status, 429; remove one, or count 429")
	}
	return checkChoice(r.Charge, "choice", chargings())
}
