package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/timespan"
)

// A FaultKind is something that goes wrong. Its value is its name in ParseFault.
type FaultKind string

// Faults of Redis. The first three can be for some nodes only.
const (
	RedisDown     FaultKind = "redis-down"     // refuses connections, and keeps its data
	RedisSilent   FaultKind = "redis-silent"   // swallows all that is sent
	RedisSlow     FaultKind = "redis-slow"     // adds Latency to each round trip
	RedisWipe     FaultKind = "redis-wipe"     // loses all its data at From
	RedisRollback FaultKind = "redis-rollback" // goes back, at To, to its data of From
)

// Faults of nodes, which must be named.
const (
	Crash   FaultKind = "crash"   // are killed, and start again at To
	Leave   FaultKind = "leave"   // close gracefully, and start again at To
	Restart FaultKind = "restart" // close gracefully at From, and are replaced at once
	Pause   FaultKind = "pause"   // stand still, while their clocks run
	Join    FaultKind = "join"    // are absent until From; they may be numbered past Config.Nodes
)

// Faults of the network.
const (
	Partition FaultKind = "partition" // cuts gossip between the nodes and the rest; with no nodes, all gossip
	Isolate   FaultKind = "isolate"   // is a Partition in which the nodes also find Redis silent
	Lossy     FaultKind = "lossy"     // loses, delays or repeats a part, Loss, of all messages
)

func faultKinds() []FaultKind {
	return []FaultKind{
		RedisDown, RedisSilent, RedisSlow, RedisWipe, RedisRollback,
		Crash, Leave, Restart, Pause, Join, Partition, Isolate, Lossy,
	}
}

// A Fault is one incident in a run. Faults may overlap.
type Fault struct {
	Kind FaultKind
	// From and To count from the start of the load. A zero To means for good.
	From, To time.Duration
	// Nodes is those affected. Empty means all.
	Nodes []int
	// Latency is for RedisSlow.
	Latency time.Duration
	// Loss is for Lossy, from 0 to 1.
	Loss float64
}

// ParseFault reads a fault written as KIND[=AMOUNT][:NODES]@FROM[-TO], such as
//
//	redis-down@10s-40s
//	redis-silent:1,2@10s-40s
//	redis-slow=50ms@10s-20s
//	crash:3-5@20s
//	lossy=10%@0s-1m
//
// The kinds are the values of FaultKind.
func ParseFault(text string) (Fault, error) {
	f, err := parseFault(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil {
		return Fault{}, fmt.Errorf("fault %.100q: %w", text, err)
	}
	return f, nil
}

func parseFault(text string) (f Fault, err error) {
	what, when, timed := strings.Cut(text, "@")
	if !timed {
		return f, errors.New("want KIND[=AMOUNT][:NODES]@FROM[-TO], such as redis-down@10s-40s or crash:2,3@20s")
	}
	what, nodes, named := strings.Cut(what, ":")
	kind, amount, _ := strings.Cut(what, "=")
	f.Kind = FaultKind(strings.ReplaceAll(kind, "_", "-"))
	if named {
		f.Nodes, err = parseNodes(nodes)
	}
	if err := cmp.Or(f.checkKind(), f.parseAmount(amount), err, f.parseSpan(when)); err != nil {
		return f, err
	}
	return f, f.check()
}

func (f *Fault) parseAmount(text string) (err error) {
	switch {
	case f.Kind == RedisSlow:
		if f.Latency, err = timespan.Parse(text); err != nil {
			return fmt.Errorf("latency %.20q: want a duration, as in redis-slow=50ms", text)
		}
	case f.Kind == Lossy:
		number, percent := strings.CutSuffix(text, "%")
		if f.Loss, err = strconv.ParseFloat(number, 64); err != nil || !percent {
			return fmt.Errorf("loss %.20q: want a percentage, as in lossy=10%%", text)
		}
		f.Loss /= 100
	case text != "":
		return fmt.Errorf("%s takes no amount", f.Kind)
	}
	return nil
}

func (f *Fault) parseSpan(text string) error {
	from, to, ends := strings.Cut(text, "-")
	var fromErr, toErr error
	if f.From, fromErr = timespan.Parse(from); ends {
		f.To, toErr = timespan.Parse(to)
	}
	if fromErr != nil || toErr != nil || (ends && f.To <= f.From) {
		return fmt.Errorf("time %.40q: want an instant such as 10s, or a span such as 10s-1m30s", text)
	}
	return nil
}

func parseNodes(text string) ([]int, error) {
	var nodes []int
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first < 1 || last < first || last > maxNodes || len(nodes) >= maxNodes {
			return nil, fmt.Errorf("nodes %.40q: want numbers from 1 to %d, such as 2 or 1,4-6", text, maxNodes)
		}
		for n := first; n <= last; n++ {
			nodes = append(nodes, n)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes), nil
}

// String returns f as ParseFault reads it.
func (f Fault) String() string {
	var text strings.Builder
	text.WriteString(string(f.Kind))
	switch f.Kind {
	case RedisSlow:
		fmt.Fprintf(&text, "=%v", f.Latency)
	case Lossy:
		fmt.Fprintf(&text, "=%.10g%%", 100*f.Loss)
	}
	separator := ":"
	for _, n := range f.Nodes {
		fmt.Fprintf(&text, "%s%d", separator, n)
		separator = ","
	}
	if fmt.Fprintf(&text, "@%v", f.From); f.To != 0 {
		fmt.Fprintf(&text, "-%v", f.To)
	}
	return text.String()
}

func (f *Fault) checkKind() error {
	if !slices.Contains(faultKinds(), f.Kind) {
		return fmt.Errorf("unknown kind %.40q: want one of %v", f.Kind, faultKinds())
	}
	return nil
}

func (f *Fault) check() error {
	err := cmp.Or(f.checkKind(), within("start", f.From, 0, maxDuration), within("end", cmp.Or(f.To, maxDuration), f.From+1, maxDuration))
	for _, n := range f.Nodes {
		err = cmp.Or(err, within("node", n, 1, maxNodes))
	}
	switch {
	case err != nil:
		return err
	case len(f.Nodes) == 0 && f.is(Crash, Leave, Restart, Pause, Join):
		return fmt.Errorf("name the nodes, as in %s:2,3@%v", f.Kind, f.From)
	case len(f.Nodes) > 0 && f.losesData():
		return fmt.Errorf("%s takes no nodes", f.Kind)
	case f.To != 0 && f.is(RedisWipe, Restart, Join):
		return fmt.Errorf("%s takes an instant, not a span", f.Kind)
	case f.To == 0 && f.Kind == RedisRollback:
		return errors.New("give the times of the snapshot and of the loss, as in redis-rollback@10s-20s")
	case f.Kind == RedisSlow:
		return within("latency", f.Latency, time.Microsecond, maxSetting)
	case f.Kind == Lossy:
		return within("loss in percent", 100*f.Loss, 0, 100)
	default:
		return nil
	}
}

func (f *Fault) is(kinds ...FaultKind) bool { return slices.Contains(kinds, f.Kind) }

func (f *Fault) losesData() bool { return f.is(RedisWipe, RedisRollback) }

// cutsOffRedis reports whether some node may get no answer from Redis in time.
func (f *Fault) cutsOffRedis() bool {
	return f.is(RedisDown, RedisSilent, RedisSlow, Isolate, Lossy, Pause)
}

func (f *Fault) affects(node int) bool { return len(f.Nodes) == 0 || slices.Contains(f.Nodes, node) }

// separates reports whether the fault cuts gossip between two nodes.
func (f *Fault) separates(a, b int) bool {
	return f.is(Partition, Isolate) && (len(f.Nodes) == 0 || f.affects(a) != f.affects(b))
}
