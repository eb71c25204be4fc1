//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// The outcomes of a check that the tests tell apart.
const (
	success = "SUCCESS"
	failure = "FAILURE"
)

// check is one finding of the official conformance suite. A scenario may report an ID more than once.
type check struct {
	Scenario string `json:"-"`
	ID       string `json:"id"`
	Status   string `json:"status"`
	Error    string `json:"errorMessage"`
}

func (c check) name() string { return c.Scenario + "/" + c.ID }

func (c check) String() string { return fmt.Sprintf("%s: %s %s", c.name(), c.Status, c.Error) }

var resultDir = regexp.MustCompile(`^server-(.+)-\d{4}-\d\d-\d\dT`)

// conformance runs the suite against an MCP endpoint and returns its checks,
// whether they passed or not. args choose the scenarios.
func conformance(t *testing.T, url string, args ...string) []check {
	t.Helper()
	dir := t.TempDir()
	args = append([]string{"node_modules/@modelcontextprotocol/conformance/dist/index.js", "server", "--url", url, "--output-dir", dir}, args...)
	output, exit := exec.CommandContext(t.Context(), "node", args...).CombinedOutput()

	scenarios, err := os.ReadDir(dir)
	must(t, err)
	var all []check
	for _, scenario := range scenarios {
		data, err := os.ReadFile(filepath.Join(dir, scenario.Name(), "checks.json"))
		if err != nil {
			t.Fatalf("the suite left a scenario unfinished (%v): %v\n%s", exit, err, output)
		}
		var checks []check
		must(t, json.Unmarshal(data, &checks))
		for _, c := range checks {
			c.Scenario = resultDir.FindStringSubmatch(scenario.Name())[1]
			all = append(all, c)
		}
	}
	if len(all) == 0 {
		t.Fatalf("the suite ran no check (%v):\n%s", exit, output)
	}
	return all
}
