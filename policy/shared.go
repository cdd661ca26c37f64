package policy

import "errors"

// validateSharedLimit refuses a shared limit that could not be lent.
func (r *Rule) validateSharedLimit() error {
	switch l := r.SharedLimit; {
	case l == nil:
		return nil
	case l.validate() != nil:
		return l.validate()
	case l.Unlimited || l.InFlight > 0 || l.Rate.Count == 0:
		return errors.New("a shared limit is a rate above 0, such as 1000/s; for anything else, add a rule with key: global")
	case l.canonical().Algorithm != TokenBucket:
		return faultf("algorithm", "only a token-bucket can lend all that is left and still keep tokens ready for the guarantees; "+
			"remove this, and put a window in a rule with key: global")
	case r.Mode == Approximate:
		return errors.New("an approximate rule lets a key get bursts ahead, which would take the others' guarantees; use mode: bounded")
	case r.Charge == ChargeAlways:
		return errors.New("under charge: always, one key's denied requests would use up the others' guarantees; remove one of the two")
	}
	return nil
}
