package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const anyLoopbackPort = "127.0.0.1:0"

// A store is a Redis that this run started.
type store struct {
	*redis.Client
	server *exec.Cmd

	clusterDir string   // empty unless it is part of a Cluster
	others     []*store // the Cluster's other primaries, if this is the first
}

func startStore(flags ...string) (*store, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addr)
	server := exec.Command("redis-server", append([]string{"--bind", host, "--port", port, "--save", ""}, flags...)...)
	if err := server.Start(); err != nil {
		return nil, err
	}
	s := &store{Client: redis.NewClient(&redis.Options{Addr: addr}), server: server}
	// Another program may have won the port, and its data is not ours to flush.
	err = errors.Join(awaitListener(addr), await("our own Redis", func() bool {
		pid, _ := s.info("Server", "process_id")
		return pid == strconv.Itoa(server.Process.Pid)
	}))
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *store) close() {
	for _, primary := range s.primaries() {
		_ = primary.Close()
		kill(primary.server)
		_ = os.RemoveAll(primary.clusterDir)
	}
}

// connect returns a new client, with a connection for each caller of any case.
func (s *store) connect() redis.UniversalClient {
	if s.clusterDir != "" {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.Options().Addr}, PoolSize: manyCallers})
	}
	return redis.NewClient(&redis.Options{Addr: s.Options().Addr, PoolSize: manyCallers})
}

func (s *store) info(section, field string) (string, error) {
	info := s.InfoMap(context.Background(), section)
	return info.Item(section, field), info.Err()
}

func (s *store) number(section, field string) (float64, error) {
	text, err := s.info(section, field)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(text, 64)
}

// A usage is what a server has done.
type usage struct {
	cpu       time.Duration
	publishes float64
}

func (s *store) usage() (usage, error) {
	system, err1 := s.number("CPU", "used_cpu_sys")
	user, err2 := s.number("CPU", "used_cpu_user")
	stats := s.InfoMap(context.Background(), "commandstats")
	u := usage{cpu: time.Duration((system + user) * float64(time.Second))}
	_, _ = fmt.Sscanf(stats.Item("Commandstats", "cmdstat_publish"), "calls=%f", &u.publishes) // there is none before the first call
	return u, errors.Join(err1, err2, stats.Err())
}

// usageDuring returns what all primaries did while work ran, and the CPU time of the busiest.
func (s *store) usageDuring(work func()) (sum usage, busiest time.Duration, err error) {
	before := make([]usage, 1+len(s.others))
	for i, primary := range s.primaries() {
		if before[i], err = primary.usage(); err != nil {
			return sum, 0, err
		}
	}
	work()
	for i, primary := range s.primaries() {
		after, failure := primary.usage()
		cpu := after.cpu - before[i].cpu
		sum.cpu, sum.publishes = sum.cpu+cpu, sum.publishes+after.publishes-before[i].publishes
		busiest, err = max(busiest, cpu), errors.Join(err, failure)
	}
	return sum, busiest, err
}

// cpuDuring returns the CPU time that Redis used while work ran.
func (s *store) cpuDuring(work func()) (time.Duration, error) {
	used, _, err := s.usageDuring(work)
	return used.cpu, err
}

// freeze stops Redis for a time. Its sockets stay open.
func (s *store) freeze(span time.Duration) error {
	if err := s.server.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	time.Sleep(span)
	return s.server.Process.Signal(syscall.SIGCONT)
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Signal(os.Kill)
	_ = cmd.Wait()
}

func freeAddr() (string, error) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func awaitListener(addr string) error {
	return await("a server on "+addr, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

func await(what string, done func() bool) error {
	for deadline := time.Now().Add(90 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("timed out waiting for %s", what)
		}
	}
	return nil
}
