package rebalance

import "math"

const (
	// quickTicks is the memory of the quick average, which then spans about a second.
	quickTicks = 3
	slowTicks  = 100
	// chance is how many standard deviations of Poisson arrivals are put down to chance.
	chance = 3
)

// A gauge measures the tokens that a node is offered of a key each second.
//
// Every move of a share leaves some quota unused on its way, and a node with a few
// requests a second would move its share all the time on noise alone. So the gauge
// averages for as long as the traffic is steady, and starts again when it has changed.
type gauge struct {
	quick, steady float64
	ticks         float64 // behind steady, beyond quickTicks
	age           float64 // in ticks
}

// add takes one tick's rate and the cost of a usual request, and returns the estimate.
func (g *gauge) add(rate, cost float64) float64 {
	// Until it has had quickTicks, it is a plain mean. If it rose from zero, the node that
	// began a tick earlier would seem to have most of the demand.
	if g.age++; g.age <= quickTicks {
		g.quick += (rate - g.quick) / g.age
		g.steady = g.quick
		return g.steady
	}
	g.quick += (rate - g.quick) / quickTicks
	g.ticks = min(g.ticks+1, slowTicks)
	g.steady += (rate - g.steady) / (quickTicks + g.ticks)
	if math.Abs(g.quick-g.steady) > chance*math.Sqrt(g.steady*cost) {
		g.steady, g.ticks = g.quick, 0
	}
	return g.steady
}
