package main

import "runtime"

func (b *bench) memory() error {
	b.heading("Memory", "Live heap for each of %d keys that were seen once, less the key's %d bytes of text.", b.Keys, keyLength)
	var rows []row
	modes := []contender{weirApproximate(), weirBounded()}
	for i, c := range append(modes, yardsticks()...) {
		bytes, err := b.bytesPerKey(c)
		if err != nil {
			return err
		}
		rows = append(rows, row{c.name, figure(bytes)})
		if i < len(modes) {
			b.atMost("Memory for a quiet key: "+c.name, bytes, []float64{128, 200}[i], " bytes")
		}
	}
	return b.table(row{"Contender", "Bytes per key"}, rows)
}

func (b *bench) bytesPerKey(c contender) (float64, error) {
	s := roomy()
	s.maxKeys = b.Keys
	f, err := b.start(c, s)
	if err != nil {
		return 0, err
	}
	defer f.close()
	before := liveHeap()
	b.fill(f)
	return (liveHeap()-before)/float64(b.Keys) - keyLength, nil
}

// fill has a fleet's first node admit each of the run's keys once.
func (b *bench) fill(f *fleet) {
	denied := 0
	for i := range b.Keys {
		if !f.allow[0](keyName(i)) {
			denied++
		}
	}
	b.require(denied == 0, "%d new keys were denied", denied)
	b.require(f.failures() <= negligible*float64(b.Keys), "%.0f new keys met errors or fallbacks", f.failures())
	for _, w := range f.weirs {
		b.require(w.Status().Keys >= b.Keys, "Weir holds %d of %d keys", w.Status().Keys, b.Keys)
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // pools empty on the second
	return float64(memStats().HeapAlloc)
}
