package policy

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func limitedTo(rate string) string { return ruleWith("limits: " + rate) }

// A watched file is a real file that Watch follows in virtual time.
type watched struct {
	t      *testing.T
	path   string
	events chan string // a policy's first rate, or an error
}

func watch(t *testing.T, path string, current *Policy) watched {
	w := watched{t, path, make(chan string, 100)}
	go Watch(t.Context(), path, current, func(p *Policy, err error) {
		if err != nil {
			w.events <- "error: " + err.Error()
			return
		}
		w.events <- p.Rules[0].Limits[0].Rate.String()
	})
	synctest.Wait()
	return w
}

// watchNewFile watches a file of 1/s that the caller has already loaded.
func watchNewFile(t *testing.T) watched {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	write(t, path, limitedTo("1/s"))
	w := watch(t, path, mustParse(t, limitedTo("1/s")))
	w.expect()
	return w
}

// expect checks that events with these beginnings come within a second, and no others follow.
func (w watched) expect(want ...string) {
	w.t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	if len(w.events) < len(want) {
		w.t.Fatalf("got %d events in a second, want %q", len(w.events), want)
	}
	for _, start := range want {
		if got := <-w.events; !strings.HasPrefix(got, start) {
			w.t.Errorf("got %q, want %q", got, start)
		}
	}
	time.Sleep(5 * time.Second)
	synctest.Wait()
	if len(w.events) > 0 {
		w.t.Fatalf("unexpected event %q", <-w.events)
	}
}

func TestWatchDeliversOnlyChangesOfMeaning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watchNewFile(t)
		write(t, w.path, "# reviewed\n"+limitedTo("{rate: 1 per second, burst: 1}"))
		w.expect()
		write(t, w.path, limitedTo("2/s"))
		w.expect("2/s")
		write(t, w.path, limitedTo("1/s"))
		w.expect("1/s")
	})
}

func TestWatchCatchesUpAtItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitedTo("2/s"))
		watch(t, path, mustParse(t, limitedTo("1/s"))).expect("2/s")
		watch(t, path, nil).expect("2/s")
	})
}

func TestWatchFollowsAnEditorsRenames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watchNewFile(t)
		for _, rate := range []string{"2/s", "3/s"} {
			must(t, os.Rename(w.path, w.path+"~"))
			time.Sleep(400 * time.Millisecond)
			write(t, w.path+".new", limitedTo(rate))
			must(t, os.Rename(w.path+".new", w.path))
			w.expect(rate)
		}
	})
}

func TestWatchWaitsOutAHalfWrittenFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watchNewFile(t)
		whole := limitedTo("5/month") // on the way, "5/m" is a valid rate
		for n := range len(whole) {
			write(t, w.path, whole[:n])
			time.Sleep(499 * time.Millisecond)
			synctest.Wait()
		}
		write(t, w.path, whole)
		w.expect("5/month")
	})
}

func TestWatchReportsEachBadStateOnceAndTheRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watchNewFile(t)
		write(t, w.path, limitedTo("fast"))
		w.expect("error: " + w.path + ":3: ")
		write(t, w.path, "")
		w.expect("error: " + w.path + ": the policy is empty")
		must(t, os.Remove(w.path))
		w.expect("error: open " + w.path)
		write(t, w.path, limitedTo("1/s"))
		w.expect("1/s")
	})
}

func TestWatchFollowsAConfigMapsSymlinkSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		in := func(name string) string { return filepath.Join(dir, name) }
		publish := func(version, rate string) {
			must(t, os.Mkdir(in(version), 0o700))
			write(t, in(version+"/limits.yaml"), limitedTo(rate))
			must(t, os.Symlink(version, in("..data_tmp")))
			must(t, os.Rename(in("..data_tmp"), in("..data")))
		}
		publish("..v1", "1/s")
		must(t, os.Symlink("..data/limits.yaml", in("limits.yaml")))
		w := watch(t, in("limits.yaml"), nil)
		w.expect("1/s")
		publish("..v2", "2/s")
		must(t, os.RemoveAll(in("..v1")))
		w.expect("2/s")
		publish("..v3", "3/s")
		w.expect("3/s")
	})
}

func TestWatchReturnsWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const life = 1100 * time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), life)
		defer cancel()
		start := time.Now()
		Watch(ctx, everyFieldPath, everyField(), func(p *Policy, err error) { t.Errorf("unexpected call: %v, %v", p, err) })
		if took := time.Since(start); took != life {
			t.Errorf("returned after %v, want %v", took, life)
		}
	})
}
