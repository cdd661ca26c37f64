package adminapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// UsageRow is one key's use of a calendar quota. Key is empty without show_keys, and
// Limit is null for a key that is unlimited.
type UsageRow struct {
	Key         string    `json:"key"`
	ID          string    `json:"id"`
	PeriodStart time.Time `json:"period_start"`
	PeriodEnd   time.Time `json:"period_end"`
	Used        int64     `json:"used"`
	Limit       *int64    `json:"limit"`
}

// ExportLine is one line of /usage/all. It has one field: the last has Complete or Error.
type ExportLine struct {
	Row      *UsageRow `json:"row,omitempty"`
	Complete bool      `json:"complete,omitempty"`
	Error    string    `json:"error,omitempty"`
}

// exportSilence is how long a node may take over the next row. It may pass over many keys of the other period.
const exportSilence = time.Minute

// Export hands each row of a rule's use to take, and returns nil only if that was all of them.
func (c Client) Export(ctx context.Context, rule string, previous bool, take func(*UsageRow) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(exportSilence, func() { cancel(errors.New("the node has stopped answering")) })
	defer silence.Stop()
	query := url.Values{"rule": {rule}, "previous": {strconv.FormatBool(previous)}}
	resp, err := c.send(ctx, http.MethodGet, "/usage/all?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for lines := json.NewDecoder(resp.Body); ; silence.Reset(exportSilence) {
		var line ExportLine
		err := lines.Decode(&line)
		switch silence.Stop(); {
		case err != nil:
			return fmt.Errorf("the export is incomplete: %w", err)
		case line.Complete:
			return nil
		case line.Row == nil:
			return fmt.Errorf("the export is incomplete: %s", line.Error)
		}
		if err := take(line.Row); err != nil {
			return err
		}
	}
}
