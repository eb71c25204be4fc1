package resume

import "time"

// Observation reports something that happened. It holds no id and no payload,
// and Kind and Outcome have few values, so they can be metric labels.
type Observation struct {
	Kind     Kind
	Outcome  Outcome
	Duration time.Duration // how long a call, a restore or a task took
}

// WithObserver calls observe for each [Observation]. It must be quick, and
// safe for concurrent use.
func WithObserver(observe func(Observation)) Option { return func(c *config) { c.observer = observe } }

// OpenStreams counts the event streams that clients have open on this handler.
func (h *Handler) OpenStreams() int { return int(h.streams.Load()) }

// Kind is what an [Observation] is about.
type Kind string

// The kinds of observation.
const (
	KindSession Kind = "session" // one was created (ok), deleted or expired, or initialize failed
	KindCall    Kind = "call"    // a call in a session ended
	KindResume  Kind = "resume"  // a GET with Last-Event-ID was answered
	KindRestore Kind = "restore" // this replica tried to restore a session

	KindTaskStart Kind = "task_start" // a call became a task (ok), or could not
	KindTaskEnd   Kind = "task_end"   // this replica stored a task's terminal state
)

// Outcome is how something ended. The values are also stored, so they never change.
type Outcome string

// The outcomes.
const (
	OutcomeOK          Outcome = "ok"
	OutcomeError       Outcome = "error"       // the server answered with a JSON-RPC error
	OutcomeCancelled   Outcome = "cancelled"   // by the client
	OutcomeDeleted     Outcome = "deleted"     // by the client
	OutcomeExpired     Outcome = "expired"     // the session was idle too long
	OutcomeEnded       Outcome = "ended"       // the client had already had the stream's last event
	OutcomePurged      Outcome = "purged"      // the events were no longer stored
	OutcomeInvalid     Outcome = "invalid"     // the request or its cursor was malformed or unknown
	OutcomeNoSession   Outcome = "no_session"  // deleted, expired, unknown or another caller's
	OutcomeDenied      Outcome = "denied"      // by the server, the authorizer or the origin list
	OutcomeLimit       Outcome = "limit"       // see [Limits] and [Tasks.PerCaller]
	OutcomeIdle        Outcome = "idle"        // see [Limits.UpstreamIdle]
	OutcomeWithheld    Outcome = "withheld"    // the filter failed, or the message could not be parsed
	OutcomeRejected    Outcome = "rejected"    // the server's status was not 2xx
	OutcomeUnreachable Outcome = "unreachable" // no server took the request
	OutcomeBroken      Outcome = "broken"      // the server's response broke off
	OutcomeUnavailable Outcome = "unavailable" // the store, or the check of a caller, failed
	OutcomeLost        Outcome = "lost"        // the replica died
	OutcomeShutdown    Outcome = "shutdown"    // the replica was closed first
)

func outcomeOf(err error) Outcome {
	if err == nil {
		return OutcomeOK
	}
	return faultOf(err).outcome
}
