package resume

import (
	"maps"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Tasks are the settings of the Tasks extension, io.modelcontextprotocol/tasks.
// They concern revision 2026-07-28 and later; calls in sessions can be resumed instead.
type Tasks struct {
	// After is how long a tools/call may go unanswered before it is answered
	// with a task. Default 5 s.
	After time.Duration

	// Tools holds the exceptions to that, by tool name. Default none.
	Tools map[string]TaskRule

	// TTL is how long a task is kept once it has ended or asked for input. The
	// store's session lifetime caps it. Default the store's event lifetime.
	TTL time.Duration

	// PerCaller caps the tasks that one caller has running on this replica. At
	// the cap a slow call stays on its connection, and a call that must become a
	// task gets 429 before it runs. Default 1024.
	PerCaller int
}

// DefaultTasksPerCaller is the default of [Tasks.PerCaller].
const DefaultTasksPerCaller = 1024

// TaskRule says when a tool's calls become tasks.
type TaskRule int

// The rules. Only [TaskRequired] affects a client that does not declare the extension.
const (
	// TaskWhenSlow makes a task of a call that takes longer than [Tasks.After].
	TaskWhenSlow TaskRule = iota

	// TaskNever leaves calls alone.
	TaskNever

	// TaskAlways makes a task of every call that the server does not refuse at once.
	TaskAlways

	// TaskRequired is like TaskAlways, but refuses clients that do not declare
	// the extension, and lets a prompt request for input reach the client directly.
	TaskRequired
)

// WithTasks gives the server the Tasks extension. Default off.
func WithTasks(tasks Tasks) Option {
	tasks.After = positive(tasks.After, 5*time.Second)
	tasks.PerCaller = positive(tasks.PerCaller, DefaultTasksPerCaller)
	tasks.Tools = maps.Clone(tasks.Tools)
	if tasks.TTL = max(tasks.TTL, 0); tasks.TTL > 0 {
		tasks.TTL = max(tasks.TTL, time.Millisecond)
	}
	return func(c *config) { c.taskSettings = &tasks }
}

// The JSON-RPC codes that the protocol gives these errors.
const (
	codeNoMethod   = -32601
	codeParams     = -32602
	codeHeader     = -32020
	codeCapability = -32021
)

var (
	errNoTask        = &fault{http.StatusBadRequest, codeParams, OutcomeInvalid, "task not found: it is unknown, has expired or is another caller's"}
	errTaskGone      = &fault{http.StatusBadRequest, codeParams, OutcomePurged, "the task has expired, or the store had no room to keep it"}
	errTaskID        = &fault{http.StatusBadRequest, codeParams, OutcomeInvalid, "a task id must be a string"}
	errTaskResponses = &fault{http.StatusBadRequest, codeParams, OutcomeInvalid, "inputResponses, and each response in it, must be an object"}
	errTaskIDs       = &fault{http.StatusBadRequest, codeParams, OutcomeLimit, "taskIds must be an array of at most 256 ids"}
	errTaskLimit     = &fault{http.StatusTooManyRequests, codeInternal, OutcomeLimit, "the caller is at its limit of running tasks"}
	errTaskUnstored  = &fault{http.StatusServiceUnavailable, codeInternal, OutcomeUnavailable, "the store did not take the task's next step; the request may have run"}
	errMethodHeader  = &fault{http.StatusBadRequest, codeHeader, OutcomeInvalid, "the Mcp-Method header is missing or does not match the body"}
	errNameHeader    = &fault{http.StatusBadRequest, codeHeader, OutcomeInvalid, "the Mcp-Name header is missing or does not match the body"}
	errCapability    = &fault{http.StatusBadRequest, codeCapability, OutcomeInvalid, "the request must declare the extension " + tasksExtension}
)

// taskHost serves the extension on one replica.
type taskHost struct {
	Tasks

	h        *Handler
	verdicts *lru.Cache[string, verdict] // by task id

	mu      sync.Mutex
	running map[digest]int // by caller
}

func newTaskHost(h *Handler, settings Tasks) *taskHost {
	verdicts, _ := lru.New[string, verdict](cachedSessions) // fails only for a size below 1
	return &taskHost{Tasks: settings, h: h, verdicts: verdicts, running: map[digest]int{}}
}

// reserve counts a task against its caller's limit until release is called.
func (ts *taskHost) reserve(caller Caller) (release func(), err error) {
	key := digestOf("", caller.ID)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.running[key] >= ts.PerCaller {
		return nil, errTaskLimit
	}
	ts.running[key]++
	return sync.OnceFunc(func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.running[key]--; ts.running[key] == 0 {
			delete(ts.running, key)
		}
	}), nil
}

// RunningTasks counts the tasks whose calls this handler has open.
func (h *Handler) RunningTasks() (count int) {
	if h.tasks == nil {
		return 0
	}
	h.tasks.mu.Lock()
	defer h.tasks.mu.Unlock()
	for _, n := range h.tasks.running {
		count += n
	}
	return count
}

// warn logs enough of an id to find the task, and too little to use it.
func (ts *taskHost) warn(message, id string, err error) {
	ts.h.log.Warn(message, "task", id[:len(taskPrefix)+8], "cause", err)
}
