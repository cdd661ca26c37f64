package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/shirou/gopsutil/v4/net"

	"github.com/weir/weir/policy"
)

// standInLoad is the load of this table, as a multiple of that of the customers' table.
const standInLoad = 10

// inOutage is a fleet of Weir that gossips and has lost Redis.
func inOutage(name string, mode policy.Mode) contender {
	return contender{name, func(f *fleet) error {
		f.mode, f.gossips = mode, true
		if err := weir().start(f); err != nil {
			return err
		}
		for _, w := range f.weirs {
			if err := w.redis.Close(); err != nil {
				return err
			}
		}
		return await("the peers to stand in", func() bool {
			return !slices.ContainsFunc(f.weirs, func(w *weirNode) bool {
				ledger := w.Status().Ledger
				return ledger.Here == 0 || ledger.Redis+ledger.Relayed+ledger.Nobody > 0
			})
		})
	}}
}

func (b *bench) standIns() error {
	span := b.span(25)
	config := b.customerTraffic(policy.Approximate, span)
	config.Traffic.Load *= standInLoad
	b.heading("Through stand-ins", "%d nodes share %g requests/s from %d customers, Zipf %g, for %v, with Redis out of reach. "+
		"CPU time is the whole process's, with the load's own, which the floor shows. Packets are all that crossed loopback. "+
		"The heap is what is live at the end, beyond the floor's. Gubernator gets the first fifth of the requests.", b.Nodes, config.Traffic.Load, customerCount, customerZipf, span)
	requests, err := requestsOf(config)
	if err != nil {
		return err
	}
	var rows []row
	var floorHeap float64
	const firstGubernator = 3
	for i, c := range []contender{
		floorOnEachNode(), inOutage("Weir, approximate", policy.Approximate), inOutage("Weir, bounded", policy.Bounded), gubernator(), gubernatorGlobal(),
	} {
		if i == firstGubernator { // which would otherwise take most of a minute to fall behind
			requests = requests[:len(requests)/5]
		}
		p, err := b.play(c, customerLimit(b.Nodes), requests)
		if err != nil {
			return err
		}
		score, err := p.score(config)
		if err != nil {
			return err
		}
		served := float64(len(requests)) / p.elapsed.Seconds()
		cells := row{c.name, figure(served), figure(p.microsEach(p.ownCPU)), fmt.Sprintf("%.3f", p.each(p.packets))}
		if i == 0 {
			floorHeap, rows = p.heap, append(rows, append(cells, figure(p.latency(0.99)), "", "", "", ""))
			continue
		}
		if p.mode == policy.Approximate {
			b.atLeast("Stand-ins: the part of the load that approximate mode keeps up with", 100*served/config.Traffic.Load, 98, "%")
		}
		heap := ""
		if i < firstGubernator {
			heap = figure((p.heap - floorHeap) / 1e6)
		}
		rows = append(rows, slices.Concat(cells, row{figure(p.latency(0.99)), heap},
			accuracyRow("", score, "")[1:3], row{strconv.Itoa(int(p.failures + p.counters["messages dropped"]))}))
	}
	return b.table(row{
		"Contender", "Requests/s", "CPU, µs each", "Packets each", "p99, µs", "Heap, MB", "Error", "Wrongly denied", "Errors, fallbacks or dropped messages",
	}, rows)
}

func floorOnEachNode() contender {
	return contender{floor().name, func(f *fleet) (err error) {
		for i := 0; i < f.nodes && err == nil; i++ {
			err = startFloor(f)
		}
		return err
	}}
}

// loopbackPackets counts those of every process on the machine.
func loopbackPackets() (float64, error) {
	interfaces, err := net.IOCounters(true)
	if i := slices.IndexFunc(interfaces, func(c net.IOCountersStat) bool { return c.Name == "lo" || c.Name == "lo0" }); i >= 0 {
		return float64(interfaces[i].PacketsSent), nil
	}
	return 0, errors.Join(errors.New("there is no count of packets on loopback"), err)
}
