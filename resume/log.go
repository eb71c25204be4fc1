package resume

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// logger keeps callers from flooding the log: each kind of line has its own
// budget, and the next line of a kind says how many were left out.
type logger struct {
	out *slog.Logger

	mu    sync.Mutex
	kinds map[[2]string]*logBudget
}

type logBudget struct {
	*rate.Limiter
	omitted int
}

func newLogger(out *slog.Logger) *logger {
	return &logger{out: out, kinds: map[[2]string]*logBudget{}}
}

// print logs a line. message and kind must be constants.
func (l *logger) print(level slog.Level, message, kind string, attrs ...slog.Attr) {
	ctx := context.Background()
	if !l.out.Enabled(ctx, level) {
		return
	}
	l.mu.Lock()
	budget := l.kinds[[2]string{message, kind}]
	if budget == nil {
		budget = &logBudget{Limiter: rate.NewLimiter(rate.Every(time.Second), 10)}
		l.kinds[[2]string{message, kind}] = budget
	}
	omitted, allowed := budget.omitted, budget.Allow()
	if budget.omitted++; allowed {
		budget.omitted = 0
	}
	l.mu.Unlock()
	if !allowed {
		return
	}
	if omitted > 0 {
		attrs = append(attrs, slog.Int("omitted", omitted))
	}
	l.out.LogAttrs(ctx, level, message, attrs...)
}

// fault logs the cause of what a client was told.
func (l *logger) fault(message string, in *request, err error) {
	f, level := faultOf(err), slog.LevelWarn
	switch {
	case f == errEnded:
		level = slog.LevelDebug
	case f.status < http.StatusInternalServerError:
		level = slog.LevelInfo
	}
	l.print(level, message, f.text, sessionAttr(in.Header.Get(headerSession)), slog.Any("cause", err))
}

func (l *logger) warn(message, session string, err error) {
	l.print(slog.LevelWarn, message, "", sessionAttr(session), slog.Any("cause", err))
}

// sessionAttr gives enough of an id to find the session, and too little to use it.
func sessionAttr(id string) slog.Attr {
	if !isName(id) {
		return slog.Attr{}
	}
	return slog.String("session", id[:8])
}
