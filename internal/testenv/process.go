package testenv

import (
	"bytes"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// watchdogScript kills a process group if its input ends without a line, which is
// what happens when the test binary dies without cleaning up.
const watchdogScript = `trap '' HUP INT TERM; read -r _ || kill -s KILL -- "-$0"`

// A Process is a running program together with its children.
type Process struct {
	t      testing.TB
	pid    int
	output lockedBuffer
	exited chan struct{}
}

// StartProcess starts cmd in a process group of its own, which is killed when the
// test ends or the test binary dies. The program must stay in the foreground.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, cmd.Start())
	p.pid = cmd.Process.Pid

	dismiss, err := startWatchdog(p.pid)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // most of these processes are meant to die by a signal
		if err == nil {
			dismiss()
		}
	}()
	t.Cleanup(p.Kill)
	check(t, err)
	return p
}

func startWatchdog(group int) (dismiss func(), err error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, strconv.Itoa(group))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() {
		_, _ = lifeline.Write([]byte("\n"))
		_ = watchdog.Wait()
	}, watchdog.Start()
}

// Output returns what the process has written so far to whichever of Stdout and
// Stderr its command left unset.
func (p *Process) Output() string { return p.output.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Stop sends SIGTERM and waits for the process to end.
func (p *Process) Stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.Resume()
	Eventually(p.t, "the process to obey SIGTERM", p.Exited)
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// Pause freezes the process with SIGSTOP. Its sockets stay open.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(s syscall.Signal) {
	if !p.Exited() {
		_ = syscall.Kill(-p.pid, s) // fails only if it has exited since
	}
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
