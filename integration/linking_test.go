package integration

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestImportingClientLinksNoBackendOrSDK(t *testing.T) {
	t.Parallel()
	const module = "github.com/mcp-streamd/streamd"
	root, err := filepath.Abs("..")
	must(t, err)
	// With the same requirements and sums, the build needs no network.
	requirements, err := os.ReadFile("../go.mod")
	must(t, err)
	sums, err := os.ReadFile("../go.sum")
	must(t, err)
	dir := t.TempDir()
	for name, content := range map[string]string{
		"go.mod":  strings.Replace(string(requirements), module, "user", 1) + "require " + module + " v0.0.0\nreplace " + module + " => " + root,
		"go.sum":  string(sums),
		"main.go": `package main; import "` + module + `/client"; func main() { client.Dial("127.0.0.1:7420") }`,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if out, err := exec.Command("go", "build", "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	info, err := buildinfo.ReadFile(filepath.Join(dir, "user"))
	must(t, err)
	for name, want := range map[string]bool{"google.golang.org/grpc": true, "bbolt": false, "go-redis": false, "go-sdk": false, "mcp-go": false} {
		if strings.Contains(info.String(), name) != want {
			t.Errorf("%s linked: want %v in\n%s", name, want, info)
		}
	}
}
