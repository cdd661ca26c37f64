package control

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/control/journal"
)

const (
	// An asker waits for at least one round of polls, since the fleet's size as it knows it may
	// be a second old. It waits longer only for nodes that it knows of.
	leastWait, longestWait = PollEvery + 200*time.Millisecond, 4 * PollEvery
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

func answersJournal(to [16]byte) journal.Journal {
	return journal.Journal{Name: "answers:" + hex.EncodeToString(to[:]), Capacity: 4096}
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
	if c.store == nil {
		return answers, Coverage{1, 1}, nil
	}
	err := c.collect(ctx, q, &answers)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	nodes, _ := c.config.Fleet()
	return answers, Coverage{len(answers), max(nodes, len(answers))}, err
}

func (c *Control) collect(ctx context.Context, q question, answers *[]answer) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait+time.Second)
	defer cancel()
	body, _ := json.Marshal(q) // none of its types can fail
	message := c.message(rand.Uint64(), string(body))
	if err := c.store.Append(ctx, questionsJournal, message); err != nil {
		return err
	}
	var cursor journal.Cursor
	for asked := time.Now(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(collectEvery):
		}
		err := c.store.Read(ctx, answersJournal(message.ID), &cursor, func(e journal.Entry) {
			var a answer
			if json.Unmarshal([]byte(e.Body), &a) == nil {
				*answers = append(*answers, a)
			}
		})
		nodes, _ := c.config.Fleet()
		if waited := time.Since(asked); err != nil || waited >= longestWait || waited >= leastWait && len(*answers) >= nodes {
			return err
		}
	}
}

func (c *Control) answerQuestions(ctx context.Context, head journal.Cursor) error {
	if head == c.questionsRead {
		return nil
	}
	var failures error
	err := c.store.Read(ctx, questionsJournal, &c.questionsRead, func(e journal.Entry) {
		var q question
		if c.isOwn(e) || e.Until < c.clock.Now() || json.Unmarshal([]byte(e.Body), &q) != nil {
			return
		}
		if a, understood := c.answer(q); understood {
			body, _ := json.Marshal(a) // none of its types can fail
			failures = errors.Join(failures, c.store.Append(ctx, answersJournal(e.ID), c.message(0, string(body))))
		}
	})
	return cmp.Or(err, failures)
}
