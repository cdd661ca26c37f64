package redisurl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/redisurl"
	"github.com/weir/weir/internal/testenv"
)

func TestEveryModeReachesItsServer(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"standalone": func(t *testing.T) string { return " REDIS://" + testenv.StartRedis(t).Addr + "/2\n" },
		"mutual TLS": func(t *testing.T) string {
			r := testenv.StartRedisTLS(t, "--tls-auth-clients", "yes")
			return fmt.Sprintf("%s?ca_file=%s&cert_file=%s&key_file=%s", r.URL, r.Certs.CAFile, r.Certs.CertFile, r.Certs.KeyFile)
		},
		"cluster": func(t *testing.T) string { return "redis+cluster://" + testenv.StartCluster(t).Addrs[0] },
		"sentinel": func(t *testing.T) string {
			s := testenv.StartSentinel(t)
			return fmt.Sprintf("redis+sentinel://%s?addr=%s&master_name=%s", s.Addrs[0], s.Addrs[1], s.MasterName)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, err := redisurl.Open(start(t))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			for _, key := range []string{"a", "b", "c"} { // one on each shard
				if err := client.Set(t.Context(), key, 1, 0).Err(); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestErrorsNameTheCauseAndNeverThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"127.0.0.1:1":                                                      "must start with",
		"redis+ring://:hunter2@127.0.0.1:1":                                "must start with",
		"redis://:hunter2%@127.0.0.1:1":                                    "percent-encode",
		"redis://:1/hunter2@127.0.0.1:1":                                   "percent-encode",
		"redis://:1?hunter2@127.0.0.1:1":                                   "percent-encode",
		"redis://:1#hunter2@127.0.0.1:1":                                   "percent-encode",
		"redis+cluster://127.0.0.1:1,127.0.0.1:2":                          "addr=",
		"redis://:hunter2@127.0.0.1:1/zero":                                "database number",
		"redis+sentinel://127.0.0.1:1?password=a&hunter2":                  "unexpected option",
		"redis+sentinel://:hunter2@127.0.0.1:1":                            "master_name",
		"redis://:hunter2@127.0.0.1:1?ca_file=ca.pem":                      "rediss",
		"rediss://:hunter2@127.0.0.1:1?ca_file=absent":                     "no such file",
		"redis+sentinel://127.0.0.1:1?master_name=m&route_by_latency=true": "only the primary",
		"redis+sentinel://127.0.0.1:1?master_name=m&route_randomly=true":   "only the primary",
		"redis+sentinel://127.0.0.1:1?master_name=m&replica_only=true":     "only the primary",
		"redis://127.0.0.1:1?pool_size=9999999999":                         "pool_size out of range",
		"redis+cluster://127.0.0.1:1?max_idle_conns=-9999999999":           "max_idle_conns out of range",
		"rediss://127.0.0.1:1?ca_file=redisurl.go":                         "no PEM certificate",
	} {
		_, err := redisurl.Open(url)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("Open(%q): %v; want %q and no password", url, err, want)
		}
	}
}
