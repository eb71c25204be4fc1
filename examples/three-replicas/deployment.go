package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
)

type process struct {
	cmd       *exec.Cmd
	addr      string
	signalled bool
}

func (p *process) signal(sig os.Signal) {
	p.signalled = true
	_ = p.cmd.Process.Signal(sig)
}

type deployment struct {
	dir     string
	daemon  *process
	proxies []*process
	last    atomic.Pointer[process] // the proxy that got the latest request
}

// deploy builds streamd and starts it four times. Call stop even if it fails.
func deploy(ctx context.Context, upstream string) (d *deployment, err error) {
	d = &deployment{}
	if d.dir, err = os.MkdirTemp("", "streamd-example"); err != nil {
		return d, err
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", d.dir, "github.com/mcp-streamd/streamd/cmd/streamd")
	if out, err := build.CombinedOutput(); err != nil {
		return d, fmt.Errorf("build streamd: %w: %s", err, out)
	}
	if d.daemon, err = d.start(ctx, "serve"); err != nil {
		return d, err
	}
	for range 3 {
		proxy, err := d.start(ctx, "proxy", "--store", "streamd://"+d.daemon.addr, "--upstream", upstream)
		if err != nil {
			return d, err
		}
		d.proxies = append(d.proxies, proxy)
	}
	return d, nil
}

// start runs streamd on a free port, which it learns from the log.
func (d *deployment) start(ctx context.Context, args ...string) (*process, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(d.dir, "streamd"), append(args, "--listen", "127.0.0.1:0")...)
	cmd.Dir = d.dir
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	listening, lines, line := regexp.MustCompile(`msg=listening addr=(\S+)`), bufio.NewScanner(log), ""
	for lines.Scan() {
		line = lines.Text()
		if match := listening.FindStringSubmatch(line); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }() // until the process ends
			return &process{cmd: cmd, addr: match[1]}, nil
		}
	}
	return nil, errors.Join(errors.New(line), cmd.Wait())
}

// balancer gives each request to the next proxy that takes a connection. It
// knows nothing of sessions.
func (d *deployment) balancer() http.Handler {
	var turn atomic.Uint32
	dial := func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		for range d.proxies {
			proxy := d.proxies[int(turn.Add(1))%len(d.proxies)]
			if conn, err = new(net.Dialer).DialContext(ctx, network, proxy.addr); err == nil {
				d.last.Store(proxy)
				break
			}
		}
		return conn, err
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "streamd" },
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise an early answer closes the body while the transport still reads it.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})
}

func (d *deployment) killOne() {
	d.proxies[slices.IndexFunc(d.proxies, func(p *process) bool { return !p.signalled })].kill()
}

func (p *process) kill() {
	p.signal(os.Kill)
	_ = p.cmd.Wait() // it reports the kill
}

func (d *deployment) stop() {
	for _, p := range append(d.proxies, d.daemon) {
		if p != nil {
			p.kill()
		}
	}
	_ = os.RemoveAll(d.dir)
}
