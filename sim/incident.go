package sim

import (
	"slices"

	"github.com/weir/weir/allocation"
)

// script schedules a fault's start and end.
func (w *world) script(f *Fault) {
	from, to := allocation.ToMicros(f.From), allocation.ToMicros(f.To)
	switch w.faulty = true; f.Kind {
	case RedisWipe:
		w.at(from, func() { w.redis.ledger = &allocation.Ledger{Shards: w.redis.ledger.Shards} })
	case RedisRollback:
		w.at(to, w.redis.snapshotAt(from))
	case Restart:
		w.at(from, func() { w.restart(f.Nodes) })
	case Join:
		w.active = append(w.active, f)
		w.at(from, func() { w.heal(f) })
	default:
		w.at(from, func() { w.strike(f) })
		if f.To != 0 {
			w.at(to, func() { w.heal(f) })
		}
	}
}

func (w *world) strike(f *Fault) {
	w.active = append(w.active, f)
	w.follow(f)
}

func (w *world) heal(f *Fault) {
	w.active = slices.DeleteFunc(w.active, func(other *Fault) bool { return other == f })
	w.follow(f)
}

// follow brings the fleet in line with a fault that has just started or ended.
func (w *world) follow(f *Fault) {
	if f.is(Crash, Leave, Pause, Join) {
		for _, node := range f.Nodes {
			w.tend(node)
		}
	}
	if f.is(Pause, Partition, Isolate) {
		for _, p := range w.running {
			w.mesh.review(p)
		}
	}
}

// suffers reports whether a node is under a fault of any of the kinds.
func (w *world) suffers(node int, kinds ...FaultKind) bool {
	return slices.ContainsFunc(w.active, func(f *Fault) bool { return f.is(kinds...) && f.affects(node) })
}

// tend starts, stops, pauses or resumes a node, as the active faults have it.
func (w *world) tend(node int) {
	switch p := w.nodes[node-1]; {
	case p == nil && w.suffers(node, Crash, Leave, Join):
	case p == nil:
		w.boot(node).setPaused(w.suffers(node, Pause))
	case w.suffers(node, Crash):
		w.nodes[node-1] = nil
		p.exit()
	case w.suffers(node, Leave):
		w.nodes[node-1] = nil
		p.leave()
	default:
		p.setPaused(w.suffers(node, Pause))
	}
}

func (w *world) restart(nodes []int) {
	for _, node := range nodes {
		if p := w.nodes[node-1]; p != nil {
			w.nodes[node-1] = nil
			p.leave()
			w.tend(node)
		}
	}
}
