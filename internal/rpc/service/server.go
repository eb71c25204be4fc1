// Package service serves a [store.EventStore] over gRPC.
package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/rpc/wire"
	"github.com/mcp-streamd/streamd/store"
)

const (
	healthInterval = time.Second
	healthTimeout  = 2 * time.Second
)

// Config describes a daemon. Only Store is required.
type Config struct {
	Store store.EventStore

	// Access returns the view of Store that a bearer token gives. It is asked
	// again during long calls, so that a revoked token stops working.
	Access func(token string) (store.EventStore, error)

	TLS    *tls.Config
	Logger *slog.Logger
	Memory *budget.Budget // for the messages in flight

	// Grace is how long calls in progress get to finish at shutdown.
	Grace time.Duration
}

// Serve serves on lis until ctx ends, and then drains: followers and append
// streams are told to go elsewhere, and other calls finish.
func Serve(ctx context.Context, lis net.Listener, cfg Config) error {
	svc := &service{
		access:   cfg.Access,
		log:      cmp.Or(cfg.Logger, slog.Default()),
		draining: ctx,
		memory:   cmp.Or(cfg.Memory, budget.New(budget.Default)),
	}
	if svc.access == nil {
		svc.access = func(string) (store.EventStore, error) { return cfg.Store, nil }
	}
	opts := []grpc.ServerOption{
		// These bound what is read outside the budget. Large requests come through receive.
		grpc.MaxRecvMsgSize(budget.Small),
		grpc.MaxHeaderListSize(budget.Small),
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.ReadBufferSize(wire.SocketBuffer),
		grpc.WriteBufferSize(wire.SocketBuffer),
		grpc.StaticStreamWindowSize(wire.StreamWindow),
		grpc.StaticConnWindowSize(wire.ConnWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 3 * wire.PingInterval, Timeout: 2 * wire.PingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: wire.MinPingInterval, PermitWithoutStream: true}),
		grpc.ConnectionTimeout(wire.PingInterval),
		grpc.WaitForHandlers(true),
	}
	creds := insecure.NewCredentials()
	if cfg.TLS != nil {
		creds = credentials.NewTLS(cfg.TLS)
	}
	opts = append(opts, grpc.Creds(connCredentials{creds}))
	server, checks := grpc.NewServer(opts...), healthServer{health.NewServer(), ctx}
	server.RegisterService(svc.description(), svc)
	healthpb.RegisterHealthServer(server, checks)
	reflection.Register(server)
	checks.set(nil)

	running, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		checks.watch(running, cfg.Store, svc.log)
		checks.Shutdown()
		defer time.AfterFunc(cfg.Grace, server.Stop).Stop()
		server.GracefulStop()
	})
	if err := server.Serve(lis); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
