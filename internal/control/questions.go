package control

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/engine/journal"
)

const (
	// An asker waits for at least one round of polls, since the fleet's size as it knows it may
	// be a second old. It waits longer only for nodes that it knows of.
	leastWait, longestWait = 700 * time.Millisecond, 2 * time.Second
	collectEvery           = 100 * time.Millisecond
)

// A question is put to every node. Exactly one field is set.
type question struct {
	Top    *TopQuery    `json:"top,omitempty"`
	Recall *recallQuery `json:"recall,omitempty"`
}

// An answer is one node's.
type answer struct {
	Top    []Use      `json:"top,omitempty"`
	Recall Remembered `json:"recall,omitzero"`
}

// Coverage says how much of the fleet has answered.
type Coverage struct {
	Answered int `json:"nodes_answered"`
	Nodes    int `json:"nodes"`
}

func questionsJournal() allocation.Journal {
	return allocation.Journal{Name: "questions", Tag: allocation.ControlTag, Capacity: 16, Evict: true}
}

func answersJournal(to allocation.EntryID) allocation.Journal {
	return allocation.Journal{Name: "answers:" + hex.EncodeToString(to[:]), Tag: allocation.ControlTag, Capacity: 4096}
}

func (c *Control) answer(q question) (a answer, understood bool) {
	switch {
	case q.Top != nil:
		a.Top = c.top(*q.Top)
	case q.Recall != nil:
		a.Recall = c.recall(*q.Recall)
	default:
		return a, false
	}
	return a, true
}

// ask returns the answers of this node and of all that reply in time. If Redis fails, it
// returns those that it has, with the error.
func (c *Control) ask(ctx context.Context, q question) ([]answer, Coverage, error) {
	own, _ := c.answer(q)
	answers := []answer{own}
	if c.config.Alone {
		return answers, Coverage{1, 1}, nil
	}
	err := c.collect(ctx, q, &answers)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = ErrUnavailable
	}
	return answers, Coverage{len(answers), max(c.nodes(), len(answers))}, err
}

func (c *Control) nodes() (n int) {
	c.config.Drive(func(d *engine.Driver) { n = d.Nodes() })
	return n
}

// exchange makes one exchange with a journal.
func (c *Control) exchange(ctx context.Context, sync allocation.JournalSync) (allocation.Page, error) {
	var page allocation.Page
	err := c.await(ctx, func(d *engine.Driver, done func(error)) {
		d.Call(&journal.Call{Sync: sync, Done: func(answer allocation.Page, err error) {
			page = answer
			done(err)
		}})
	})
	if err != nil {
		return allocation.Page{}, err
	}
	return page, nil
}

func (c *Control) collect(ctx context.Context, q question, answers *[]answer) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait+time.Second)
	defer cancel()
	body, _ := json.Marshal(q) // none of its types can fail
	message := c.engine.Message(rand.Uint64(), string(body))
	page, err := c.exchange(ctx, allocation.JournalSync{Journal: questionsJournal(), Writes: []allocation.Entry{message}})
	read := allocation.JournalSync{Journal: answersJournal(message.ID), Limit: journal.PageSize}
	for asked := time.Now(); err == nil; read.After = page.Next {
		if waited := time.Since(asked); !page.More && (waited >= longestWait || waited >= leastWait && len(*answers) >= c.nodes()) {
			break
		}
		if !page.More {
			time.Sleep(collectEvery)
		}
		page, err = c.exchange(ctx, read)
		for _, e := range page.Entries {
			var a answer
			if json.Unmarshal([]byte(e.Body), &a) == nil {
				*answers = append(*answers, a)
			}
		}
	}
	return err
}

// onQuestion answers on a goroutine of its own, since it is called within the driver.
func (c *Control) onQuestion(e allocation.Entry, now allocation.Micros) {
	var q question
	if c.engine.Wrote(e) || e.Until < c.engine.LedgerTime(now) || json.Unmarshal([]byte(e.Body), &q) != nil {
		return
	}
	go func() {
		if a, understood := c.answer(q); understood {
			body, _ := json.Marshal(a) // none of its types can fail
			reply := allocation.JournalSync{Journal: answersJournal(e.ID), Writes: []allocation.Entry{c.engine.Message(0, string(body))}}
			// The asker counts the answers that it lacks.
			c.config.Drive(func(d *engine.Driver) { d.Call(&journal.Call{Sync: reply, Done: func(allocation.Page, error) {}}) })
		}
	}()
}
