// Package webhook posts thresholds to a URL, with retries. It signs them as the Standard
// Webhooks specification says, so that a receiver can use any library for that.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/weir/weir/node"
)

const (
	attemptTimeout = 15 * time.Second
	longestPause   = time.Minute
	giveUpAfter    = 3 * 24 * time.Hour
)

// A Sender is safe for concurrent use.
type Sender struct {
	url    string
	secret []byte
	client *http.Client
	log    *slog.Logger
}

// New returns a sender to a URL. A secret that starts with "whsec_" is base64 from there on,
// and any other is taken as it is. With none, the events are not signed.
func New(target, secret string, log *slog.Logger) (*Sender, error) {
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("--webhook must be like https://HOST/PATH")
	}
	s := &Sender{url: target, secret: []byte(strings.TrimSpace(secret)), log: log, client: &http.Client{
		Timeout: attemptTimeout,
		// A redirect would turn the POST into a GET, whose success delivers nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if encoded, is := strings.CutPrefix(string(s.secret), "whsec_"); is {
		var err error
		if s.secret, err = base64.StdEncoding.DecodeString(encoded); err != nil || len(s.secret) == 0 {
			return nil, errors.New("--webhook-secret starts with whsec_, so the rest must be base64")
		}
	}
	if len(s.secret) == 0 {
		log.Warn("thresholds are not signed: there is no --webhook-secret")
	}
	return s, nil
}

// event is the body of a request. Its JSON names are public.
type event struct {
	ID          string    `json:"id"`
	Rule        string    `json:"rule"`
	Key         string    `json:"key"`
	KeyID       string    `json:"key_id"`
	Tier        string    `json:"tier"`
	Level       int       `json:"level"`
	Used        int64     `json:"used"`
	Limit       int64     `json:"limit"`
	PeriodStart time.Time `json:"period_start"`
	PeriodEnd   time.Time `json:"period_end"`
}

// Send returns when the receiver has taken the threshold, its context has ended, or it is given up.
func (s *Sender) Send(t node.Threshold) {
	body, err := json.Marshal(event{t.ID, t.Rule, t.Key, t.KeyID, t.Tier.String(), int(t.Level), t.Used, t.Limit, t.PeriodStart, t.PeriodEnd})
	if err == nil {
		pauses := backoff.NewExponentialBackOff()
		pauses.MaxInterval = longestPause
		_, err = backoff.Retry(t.Context, func() (struct{}, error) { return struct{}{}, s.post(t.Context, t.ID, body) },
			backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(giveUpAfter),
			backoff.WithNotify(func(err error, _ time.Duration) {
				s.log.Warn("the webhook failed, and will be tried again", "id", t.ID, "error", err)
			}))
	}
	if err != nil && t.Context.Err() == nil {
		s.log.Error("the webhook was given up", "event", string(body), "error", err)
	}
}

func (s *Sender) post(ctx context.Context, id string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", timestamp)
	if len(s.secret) > 0 {
		mac := hmac.New(sha256.New, s.secret)
		fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
		req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d", resp.StatusCode)
	}
	return nil
}
