package testenv

import (
	"testing"
	"time"
)

func TestProxySwallowsWithSocketsOpen(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	p := StartProxy(t, r.Addr)

	p.Swallow()
	wantReply(t, send(t, p.Addr, "SET k lost"), "silence")
	wantValue(t, r.Client(), "k", "")
}

func TestProxyLosesRepliesUntilHealed(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	p, direct := StartProxy(t, r.Addr), r.Client()

	p.SwallowReplies()
	conn := send(t, p.Addr, "SET k done")
	Eventually(t, "the request to take effect", func() bool { return direct.Get(t.Context(), "k").Val() == "done" })
	Eventually(t, "the reply to be lost", p.HasSwallowed)
	wantReply(t, conn, "silence")
	p.Heal()
	wantReply(t, conn, "closed")
	wantReply(t, send(t, p.Addr, "PING"), "+PONG")
}

func TestProxyDelays(t *testing.T) {
	t.Parallel()
	const delay = 200 * time.Millisecond
	p := StartProxy(t, StartRedis(t).Addr)
	p.Delay(delay)
	start := time.Now()
	wantReply(t, send(t, p.Addr, "PING"), "+PONG")
	if took := time.Since(start); took < delay {
		t.Errorf("the round trip took %v, want at least %v", took, delay)
	}
}

func TestProxyRetargetsCutsAndRefuses(t *testing.T) {
	t.Parallel()
	p := StartProxy(t, StartRedis(t).Addr)
	first := send(t, p.Addr, "SET k v")
	wantReply(t, first, "+OK")

	p.Retarget(StartRedis(t).Addr)
	p.Cut()
	wantReply(t, first, "closed")
	wantReply(t, send(t, p.Addr, "EXISTS k"), ":0")

	p.Refuse()
	wantReply(t, send(t, p.Addr, "PING"), "closed")
}
