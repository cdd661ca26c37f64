package gossip

import (
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const warningInterval = time.Minute

// rejection matches memberlist's reports of traffic that it could not accept. Its
// log is the only place where it makes them.
var rejection = regexp.MustCompile(
	`^\[(ERR|WARN)\] .*(?i:label|decrypt|decode|checksum|failed to receive|msg type|message type).* from=`)

// overflow is in memberlist's report of a packet that met its full hand-off queue.
const overflow = "handler queue full"

// logbook counts bad input and lost packets, and keeps repeated trouble from
// flooding the log.
type logbook struct {
	malformed, overflowed atomic.Uint64

	mu     sync.Mutex
	logger *slog.Logger
	warned map[string]time.Time // by message
}

func newLogbook(logger *slog.Logger) *logbook {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	return &logbook{logger: logger, warned: map[string]time.Time{}}
}

// warn logs a constant message as a warning once a minute, and otherwise for debugging.
func (l *logbook) warn(message string, attrs ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last, ok := l.warned[message]; ok && time.Since(last) < warningInterval {
		l.logger.Debug(message, attrs...)
		return
	}
	l.warned[message] = time.Now()
	l.logger.Warn(message, attrs...)
}

// reject records input that was dropped as malformed.
func (l *logbook) reject(attrs ...any) {
	l.malformed.Add(1)
	l.warn("gossip dropped a message that is malformed, or has another fleet or secret", attrs...)
}

// Write takes one line of memberlist's log.
func (l *logbook) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.Contains(text, overflow) {
		l.overflowed.Add(1)
		l.warn("gossip dropped packets because they arrive faster than it can handle them")
		return len(line), nil
	}
	if rejection.MatchString(text) {
		l.reject("detail", text)
		return len(line), nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logger.Debug("gossip membership", "detail", text)
	return len(line), nil
}

// close ends all logging. memberlist's timers go on firing after its shutdown.
func (l *logbook) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logger = slog.New(slog.DiscardHandler)
}
