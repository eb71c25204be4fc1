package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/mcp-streamd/streamd/resume"
)

// Observer adds the proxy's metrics and returns what feeds them, for
// [resume.WithObserver]. Call it once.
func (m *Metrics) Observer() func(resume.Observation) {
	counters := map[resume.Kind]*prometheus.CounterVec{
		resume.KindSession: m.counterVec("streamd_sessions_total", "Sessions created (ok), deleted or expired, and handshakes that failed.", "outcome"),
		resume.KindCall:    m.counterVec("streamd_calls_total", "Calls in sessions, by how they ended.", "outcome"),
		resume.KindResume:  m.counterVec("streamd_resumes_total", "Requests with Last-Event-ID, by how they were answered.", "outcome"),
		resume.KindRestore: m.counterVec("streamd_restores_total", "Attempts to restore a session that its server had lost.", "outcome"),

		resume.KindTaskStart: m.counterVec("streamd_task_starts_total", "Calls that became tasks (ok), or were due to and could not.", "outcome"),
		resume.KindTaskEnd:   m.counterVec("streamd_tasks_total", "Tasks, by how they ended.", "outcome"),
	}
	for _, counter := range counters {
		counter.WithLabelValues(string(resume.OutcomeOK))
	}
	durations := map[resume.Kind]prometheus.Histogram{
		resume.KindCall: m.factory.NewHistogram(prometheus.HistogramOpts{
			Name: "streamd_call_duration_seconds", Help: "Time from a call's arrival to its end.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 12),
		}),
		resume.KindTaskEnd: m.factory.NewHistogram(prometheus.HistogramOpts{
			Name: "streamd_task_duration_seconds", Help: "Time from a task's creation to its end.",
			Buckets: prometheus.ExponentialBuckets(0.25, 4, 10),
		}),
	}
	return func(o resume.Observation) {
		if counter := counters[o.Kind]; counter != nil {
			counter.WithLabelValues(string(o.Outcome)).Inc()
		}
		if duration := durations[o.Kind]; duration != nil {
			duration.Observe(o.Duration.Seconds())
		}
	}
}

// WatchHandler reports, at each scrape, the streams and tasks that h has open.
func (m *Metrics) WatchHandler(h *resume.Handler) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "streamd_open_streams", Help: "Event streams that clients have open."},
		func() float64 { return float64(h.OpenStreams()) })
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "streamd_running_tasks", Help: "Tasks whose calls this replica has open."},
		func() float64 { return float64(h.RunningTasks()) })
}
