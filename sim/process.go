package sim

import (
	"fmt"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

const partsPerMillion = 1_000_000

// A process is one start of one node: an engine, its clock and its driver.
type process struct {
	world    *world
	node     int
	name     string
	engine   *engine.Engine
	driver   *engine.Driver
	limiters []*engine.Limiter // one for each rule
	links    map[*process]*link

	born  micros
	drift micros // in parts per million

	stepAt  micros // when the engine wants its next Step
	alarmAt micros // when the earliest event that looks at stepAt comes
	waiting []*waiter
	batches int // sent, whether or not they arrived

	paused    bool
	pausedAt  micros // on its own clock
	timeLost  micros // to pauses, likewise
	postponed []func()

	leaving, ended bool
}

// boot starts a process for a node.
func (w *world) boot(node int) *process {
	w.boots++
	p := &process{
		world: w, node: node, name: fmt.Sprintf("%08x-%d", w.random.Uint32(), w.boots),
		born: w.now, drift: w.between(-w.maxDrift, w.maxDrift), stepAt: allocation.Never, alarmAt: allocation.Never,
	}
	name := ""
	if w.mesh != nil {
		name = p.name
	}
	var err error
	p.engine, p.driver, err = engine.New(engine.Config{
		Policy: w.policy, Node: allocation.NodeID(w.boots), ExpectedNodes: w.config.Nodes, Name: name, NoRedis: w.config.NoRedis, MaxKeys: w.config.MaxKeys,
		SyncInterval: allocation.ToMicros(w.config.SyncInterval), MaxWait: allocation.ToMicros(w.config.MaxWait),
		Clock: w.redis.epoch + w.now + w.between(-w.maxSkew, w.maxSkew), Wake: p.stepSoon,
	})
	if err != nil {
		w.fail(err)
		p.ended = true
		return p
	}
	for i := range w.policy.Rules {
		p.limiters = append(p.limiters, p.engine.Limiter(w.policy.Rules[i].Name))
	}
	if !w.config.NoRedis {
		p.driver.SetShards(w.config.shards(), 0)
	}
	w.nodes[node-1], w.running = p, append(w.running, p)
	w.mesh.add(p)
	p.stepSoon()
	return p
}

// clock returns the time on the process's own clock.
func (p *process) clock() micros { return p.clockAt(p.world.now) }

func (p *process) clockAt(at micros) micros {
	age := at - p.born
	return age + age*p.drift/partsPerMillion
}

// when returns the first instant at which the process's clock reads own.
func (p *process) when(own micros) micros {
	at := p.born + own - own*p.drift/(partsPerMillion+p.drift) - 2
	for p.clockAt(at) < own {
		at++
	}
	return at
}

// do runs something within the process: now, after its pause, or never.
func (p *process) do(action func()) {
	switch {
	case p.ended:
	case p.paused:
		p.postponed = append(p.postponed, action)
	default:
		action()
	}
}

func (p *process) after(delay micros, action func()) {
	p.world.at(p.world.now+delay, func() { p.do(action) })
}

// stepSoon stands for waking the driver's goroutine, which takes a moment.
func (p *process) stepSoon() { p.stepBy(p.world.now + 1) }

func (p *process) stepBy(at micros) {
	if p.stepAt = min(p.stepAt, at); p.stepAt >= p.alarmAt {
		return
	}
	alarm := p.stepAt
	p.alarmAt = alarm
	p.world.at(alarm, func() {
		if p.alarmAt == alarm {
			p.do(p.ring)
		}
	})
}

func (p *process) ring() {
	w := p.world
	p.alarmAt = allocation.Never
	switch {
	case w.now < w.asleepUntil:
		p.stepAt = w.asleepUntil + w.stagger(p.node)
	case w.now >= p.stepAt:
		p.step()
	}
	p.stepBy(p.stepAt)
}

func (p *process) step() {
	p.stepAt = allocation.Never
	work := p.driver.Step(p.clock())
	p.stepAt = min(p.stepAt, max(p.when(work.Next), p.world.now+1))
	for _, b := range work.Batches {
		p.exchange(b)
	}
	for _, message := range work.Messages {
		p.world.mesh.send(p, message)
	}
	p.world.redis.notices += int64(work.NoticeCount)
	for i := 0; i < len(work.Notices) && !p.world.config.NoRedis; i++ {
		p.broadcast(work.Notices[i])
	}
	if p.leaving && len(p.waiting) == 0 && p.driver.Drained() {
		p.exit()
	}
}

func (p *process) setPaused(paused bool) {
	if paused == p.paused {
		return
	}
	if p.paused = paused; paused {
		p.pausedAt = p.clock()
		return
	}
	p.timeLost += p.clock() - p.pausedAt
	// What became due meanwhile runs in no particular order, as goroutines do.
	postponed := p.postponed
	p.postponed = nil
	p.world.random.Shuffle(len(postponed), func(i, j int) { postponed[i], postponed[j] = postponed[j], postponed[i] })
	for _, action := range postponed {
		p.do(action)
	}
}

// awake returns for how long the process has run, by its own clock.
func (p *process) awake() micros {
	if p.paused {
		return p.pausedAt - p.timeLost
	}
	return p.clock() - p.timeLost
}

// leave closes the engine. The process ends when that has drained.
func (p *process) leave() {
	p.setPaused(false)
	p.leaving = true
	p.driver.Close(p.clock())
	p.stepSoon()
}

func (p *process) exit() {
	w := p.world
	p.abandonRequests()
	p.ended, p.postponed = true, nil
	w.running = slices.DeleteFunc(w.running, func(other *process) bool { return other == p })
	w.mesh.remove(p, p.leaving)
}
