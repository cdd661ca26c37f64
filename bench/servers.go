package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const anyLoopbackPort = "127.0.0.1:0"

// A store is a Redis that this run started.
type store struct {
	*redis.Client
	server *exec.Cmd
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
	s := &store{redis.NewClient(&redis.Options{Addr: addr}), server}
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

// startCluster starts a Redis Cluster of one primary, which keeps its state in dir.
func startCluster(dir string) (*store, error) {
	bus, err := freeAddr()
	if err != nil {
		return nil, err
	}
	_, busPort, _ := net.SplitHostPort(bus)
	s, err := startStore("--cluster-enabled", "yes", "--cluster-port", busPort, "--dir", dir)
	if err != nil {
		return nil, err
	}
	const lastSlot = 16383
	ctx := context.Background()
	if err = s.ClusterAddSlotsRange(ctx, 0, lastSlot).Err(); err == nil {
		err = await("the Cluster", func() bool { return strings.Contains(s.ClusterInfo(ctx).Val(), "cluster_state:ok") })
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *store) close() {
	_ = s.Close()
	kill(s.server)
}

// connect returns a new client, with a connection for each caller of any case.
func (s *store) connect() *redis.Client {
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

// cpuDuring returns the CPU time that Redis used while work ran.
func (s *store) cpuDuring(work func()) (time.Duration, error) {
	used := func() (float64, error) {
		system, err1 := s.number("CPU", "used_cpu_sys")
		user, err2 := s.number("CPU", "used_cpu_user")
		return system + user, errors.Join(err1, err2)
	}
	before, err1 := used()
	work()
	after, err2 := used()
	return time.Duration((after - before) * float64(time.Second)), errors.Join(err1, err2)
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
