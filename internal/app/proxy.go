package app

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcp-streamd/streamd/internal/app/handover"
	"github.com/mcp-streamd/streamd/internal/base/logging"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream/stdio"
	"github.com/mcp-streamd/streamd/internal/telemetry"
	"github.com/mcp-streamd/streamd/resume"
)

func runProxy(ctx context.Context, cfg Config, generation *handover.Generation) error {
	reloads := newReloader(cfg.Proxy.Reload)
	host := stdio.NewHost(cfg.Logger)
	defer host.Close()

	// What is wrong with an only server stops the proxy, and before a store is created.
	var only *server
	var caller resume.CallerFunc
	if len(cfg.Proxy.Servers) == 1 {
		only = newServer(cfg.Proxy.Servers[0], cfg.Logger)
		err := only.checkProgram(host)
		if err != nil {
			return ConfigError{err}
		}
		caller, err = only.settings.Callers.identifier(ctx, only.log)
		if err != nil {
			return err
		}
	}
	paceGC(leastProxyGC)
	tracing, flush := telemetry.StartTracing(ctx, cfg.Version, cfg.Logger)
	defer flush()
	return withProcess(ctx, cfg, generation, func(p *process) error {
		upgraded := cfg.Store.Settings.UpgradeFormat || !p.sharing.reachesOlder()
		all := newServers(endpoints{process: p, proxy: cfg.Proxy, host: host, tracing: tracing, upgraded: upgraded}, cfg.Grace)
		if only != nil {
			if err := only.start(ctx, all.from, caller); err != nil {
				return err
			}
			all.current = []*server{only}
		}
		all.update(cfg.Proxy.Servers)
		p.metrics.WatchStore(p.store, all.tenants)
		if err := p.listenConsole(ctx, cfg, all.shown); err != nil {
			return errors.Join(err, all.Close())
		}
		defer p.console.close()

		routes, check := http.Handler(all), p.store.Ping
		if only != nil && only.settings.Name == "" {
			e := only.endpoint.Load()
			routes = e.routes
			if cfg.Proxy.Sidecar != nil && e.instances != nil {
				// A sidecar whose server is down can neither start nor restore a session.
				check = func(ctx context.Context) error {
					err := p.store.Ping(ctx)
					if err == nil && e.instances.Ping(ctx) != nil {
						return errServerDown
					}
					return err
				}
			}
		}
		front := servePort(&http.Server{
			Handler:           routes,
			MaxHeaderBytes:    int(cfg.Proxy.HeaderBytes),
			ReadHeaderTimeout: 10 * time.Second,
			// Longer than load balancers keep theirs, so that they are the ones to close.
			IdleTimeout: 15 * time.Minute,
			// A body that waits for memory must leave window for its connection's other requests.
			HTTP2:    &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1},
			ErrorLog: logging.Std(p.log, "client connection failed"),
		}, p.listener, p.tls)
		defer front.Close()

		p.ready(check)
		return proxy{p, cfg, front, all, reloads}.run(ctx)
	})
}
