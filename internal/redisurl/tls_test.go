package redisurl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/redisurl"
	"github.com/weir/weir/internal/testenv"
)

// The URL names the sentinel "localhost", and the sentinel names the primary 127.0.0.1.
func TestServerWithoutANameNeedsACertificateForItsAddressOrTheURLsHost(t *testing.T) {
	t.Parallel()
	authority := testenv.NewCerts(t)
	for name, c := range map[string]struct {
		primary *testenv.Certs
		refusal string
	}{
		"its own":           {authority.For(t, "127.0.0.1"), ""},
		"the URL's":         {authority.For(t, "localhost"), ""},
		"another host's":    {authority.For(t, "other.test"), "certificate for 127.0.0.1"},
		"another authority": {testenv.NewCerts(t), "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := testenv.StartRedisWithCerts(t, c.primary)
			sentinel := testenv.StartSentinelFor(t, "main", primary, authority.For(t, "localhost"))
			addr := strings.Replace(sentinel.Addr, "127.0.0.1", "localhost", 1)
			client, err := redisurl.Open(fmt.Sprintf("rediss+sentinel://%s?master_name=main&dial_timeout=30s&ca_file=%s", addr, authority.CAFile))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			err = client.Ping(t.Context()).Err()
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v, want the refusal %q", err, c.refusal)
			}
		})
	}
}

// The URL's first sentinel is 127.0.0.1, and is down. Its second is "localhost".
func TestNamedServerNeedsACertificateForItsOwnName(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedisTLS(t)
	for certified, accepted := range map[string]bool{"localhost": true, "127.0.0.1": false} {
		sentinel := testenv.StartSentinelFor(t, "main", primary, primary.Certs.For(t, certified))
		client, err := redisurl.Open(fmt.Sprintf("rediss+sentinel://%s?addr=%s&master_name=main&dial_timeout=30s&ca_file=%s",
			testenv.FreeAddr(t), strings.Replace(sentinel.Addr, "127.0.0.1", "localhost", 1), primary.Certs.CAFile))
		if err != nil {
			t.Fatal(err)
		}
		err = client.Ping(t.Context()).Err()
		if (err == nil) != accepted || !accepted && !strings.Contains(err.Error(), "wanted to match localhost") {
			t.Errorf("with a certificate for %s: %v", certified, err)
		}
		_ = client.Close()
	}
}
