package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// A proxySetup is what one run of a proxy needs to know.
type proxySetup struct {
	dir                     string // has the weir binary
	listen, admin, upstream string // addresses
	rate                    int    // requests a second for each key, or zero for no rule
}

// A proxyKind is a program that proxies, and can limit by a header.
type proxyKind struct {
	name    string
	config  func(proxySetup) string
	command func(s proxySetup, file string) *exec.Cmd
}

const weirServe = "weir serve"

func (b *bench) proxyKinds() []proxyKind {
	return []proxyKind{
		{weirServe, weirConfig, func(s proxySetup, file string) *exec.Cmd {
			return exec.Command(filepath.Join(s.dir, "weir"), "serve", "--policy", file, "--listen", s.listen, "--admin", s.admin,
				"--upstream", "http://"+s.upstream, "--redis", "redis://"+b.store.Options().Addr, "--max-wait", b.MaxWait.String())
		}},
		{"nginx, limit_req", nginxConfig, func(s proxySetup, file string) *exec.Cmd {
			return exec.Command("nginx", "-p", s.dir, "-e", "stderr", "-c", file)
		}},
		{"HAProxy, stick table", haproxyConfig, func(_ proxySetup, file string) *exec.Cmd {
			return exec.Command("haproxy", "-db", "-f", file)
		}},
	}
}

func weirConfig(s proxySetup) string {
	path := "/v1/"
	if s.rate == 0 {
		path = "/elsewhere/"
	}
	return fmt.Sprintf("rules: [{name: api-%d, match: {path: %s}, key: header:X-API-Key, limits: %d/s}]", s.rate, path, max(s.rate, 1))
}

func nginxConfig(s proxySetup) string {
	var rule string
	if s.rate > 0 {
		rule = fmt.Sprintf("limit_req_zone $http_x_api_key zone=api:1m rate=%dr/s; limit_req zone=api burst=%[1]d nodelay; limit_req_status 429;", s.rate)
	}
	return fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	%s
	upstream app { server %s; keepalive 64; keepalive_requests 1000000; }
	server {
		listen %s;
		location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }
	}
}`, rule, s.upstream, s.listen)
}

func haproxyConfig(s proxySetup) string {
	var rule string
	if s.rate > 0 {
		rule = fmt.Sprintf(`stick-table type string size 1k expire 10s store http_req_rate(1s)
	http-request track-sc0 req.hdr(x-api-key)
	http-request deny deny_status 429 if { sc_http_req_rate(0) gt %d }`, s.rate)
	}
	return fmt.Sprintf(`global
	maxconn 256
listen front
	mode http
	bind %s
	timeout connect 30s
	timeout client 30s
	timeout server 30s
	http-reuse always
	%s
	server app %s
`, s.listen, rule, s.upstream)
}

// A runningProxy must be killed.
type runningProxy struct {
	proxySetup
	name   string
	server *exec.Cmd
}

func (k proxyKind) start(s proxySetup) (*runningProxy, error) {
	var err1, err2 error
	s.listen, err1 = freeAddr()
	s.admin, err2 = freeAddr()
	file := filepath.Join(s.dir, fmt.Sprint(k.name[:1], s.rate, ".conf"))
	if err := errors.Join(err1, err2, os.WriteFile(file, []byte(k.config(s)), 0o600)); err != nil {
		return nil, err
	}
	server := k.command(s, file)
	if err := server.Start(); err != nil {
		return nil, err
	}
	if err := awaitListener(s.listen); err != nil {
		kill(server)
		return nil, fmt.Errorf("%s: %w", k.name, err)
	}
	return &runningProxy{s, k.name, server}, nil
}

func (p *runningProxy) url() string { return "http://" + p.listen + "/v1/items" }
