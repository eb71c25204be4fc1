//go:build interop

package interop

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestTaskConformance(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(ordinaryServer())
	t.Cleanup(server.Close)
	// The long waits keep a slow machine from making tasks of prompt answers.
	proxy := startProxy(t, server.URL+"/mcp", "--task-after", "5s", "--commit-after", "5s",
		"--task-tool", "slow_compute=always,protocol_error_job=always,confirm_delete=always,multi_input=always",
		"--task-tool", "failing_job=required,test_tool_with_task=required")

	// One run is far quicker than one for each scenario. This server is not meant for the others.
	checks := slices.DeleteFunc(conformance(t, proxy, "--requirements", "2026-07-28"), func(c check) bool { return !strings.HasPrefix(c.Scenario, "tasks-") })
	for _, c := range checks {
		// The suite skips its one check of notifications for every server.
		if c.Status != success && (c.Status != "SKIPPED" || c.ID != "tasks-status-notifications") {
			t.Error(c)
		}
	}
	if _, passed := count(checks, success); passed != 44 {
		t.Errorf("%d checks pass, want 44: %v", passed, checks)
	}
}
