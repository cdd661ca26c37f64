package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/testenv"
)

// metricNames returns Weir's metrics in a text, each histogram as one.
func metricNames(text string) map[string]bool {
	names := map[string]bool{}
	for _, match := range regexp.MustCompile(`\b(weir_\w+?)(_bucket|_sum|_count)?\b`).FindAllStringSubmatch(text, -1) {
		names[match[1]] = true
	}
	return names
}

func TestEveryAlertFiresWhenItShould(t *testing.T) {
	t.Parallel()
	out, err := exec.Command(testenv.Need(t, "promtool"), "test", "rules", "../../deploy/alerts_test.yaml").CombinedOutput()
	if err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(shipped(t, "deploy/alerts.yaml"), -1) {
		contains(t, shipped(t, "deploy/alerts_test.yaml"), "- alertname: "+alert[1]+"\n")
		contains(t, shipped(t, "docs/metrics.md"), "`"+alert[1]+"`")
	}
}

type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Grace      int `yaml:"terminationGracePeriodSeconds"`
				Containers []struct {
					Lifecycle struct {
						PreStop struct{ Sleep struct{ Seconds int } } `yaml:"preStop"`
					}
					Args []string
					Env  []struct{ Name, Value string }
				}
			}
		}
	}
}

// With no Kubernetes to run on, this runs the pod's command with its variables and its
// policy, moved to loopback.
func TestManifestStartsAServer(t *testing.T) {
	t.Parallel()
	admin, gossip := testenv.FreeAddr(t), testenv.FreeAddr(t)
	documents := yaml.NewDecoder(strings.NewReader(shipped(t, "deploy/kubernetes.yaml",
		":8080", testenv.FreeAddr(t), ":8081", testenv.FreeAddr(t), ":9180", admin, ":7946", gossip,
		"value: weir-gossip", `value: "`+gossip+`"`)))
	env := []string{"WEIR_REDIS=" + testenv.StartRedis(t).URL, "WEIR_GOSSIP_SECRET=sixteen bytes or more"}
	help := run(t, nil, "serve", "--help").stdout
	const drainSeconds, closeSeconds = 20, 10 // the default --drain-timeout, and Node.Close at its slowest
	contains(t, help, fmt.Sprintf("--drain-timeout=%ds", drainSeconds))
	var args []string
	var policyFile string
	for {
		var m manifest
		err := documents.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		if text, ok := m.Data["limits.yaml"]; ok {
			policyFile = tempFile(t, "limits.yaml", text)
		}
		for _, container := range m.Spec.Template.Spec.Containers {
			args = container.Args
			pause, grace := container.Lifecycle.PreStop.Sleep.Seconds, m.Spec.Template.Spec.Grace
			if shutdown := pause + drainSeconds + closeSeconds; grace <= shutdown {
				t.Errorf("the grace period is %d s, and a shutdown can take %d s", grace, shutdown)
			}
			for _, v := range container.Env {
				contains(t, help, "($"+v.Name+")")
				env = append(env, v.Name+"="+v.Value)
			}
		}
	}
	pod := start(t, command(append(env, "WEIR_POLICY="+policyFile), args...), admin)
	if got := fetch(t, "GET", "http://"+admin+"/healthz"); got.status != http.StatusOK {
		t.Errorf("the probe gets %+v", got)
	}
	if log := pod.Output(); strings.Contains(log, "admits everything") {
		t.Errorf("a port has no rule:\n%s", log)
	}
}
