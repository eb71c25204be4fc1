package service

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/rpc/wire"
	"github.com/mcp-streamd/streamd/store"
)

var errBusy = fmt.Errorf("%w: %w", store.ErrUnavailable, budget.ErrBusy)

// connCredentials lets a call find its connection. Closing that is the only way
// to make gRPC let go of a message that a client neither finishes nor reads.
type connCredentials struct {
	credentials.TransportCredentials
}

type connInfo struct {
	credentials.AuthInfo
	conn net.Conn
}

func (c connCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	return conn, connInfo{info, raw}, err
}

// account returns a call's context with the budget, in which connections take turns.
func (s *service) account(ctx context.Context) context.Context {
	owner := ""
	if p, ok := peer.FromContext(ctx); ok {
		owner = p.Addr.String()
	}
	return s.memory.For(ctx, owner)
}

// awaitClient lets a call's connection be closed if it is slow with a message that others need the room of.
func awaitClient(ctx context.Context, hold *budget.Hold) (done func()) {
	return hold.AwaitPeer(budget.Patience, func() {
		if p, ok := peer.FromContext(ctx); ok {
			if info, ok := p.AuthInfo.(connInfo); ok {
				go func() { _ = info.conn.Close() }()
			}
		}
	})
}

// frames is how gRPC's own RecvMsg reads a stream. It has no public way to learn
// a message's size before reading all of it.
type frames interface {
	RecvCompress() string
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
}

// receive is RecvMsg for a context from account. A large message is left with
// its sender, but for the flow-control window, until there is room for it. A
// small one comes with no hold. Errors are io.EOF or a status.
func (s *service) receive(ctx context.Context, recvMsg func(any) error, into any) (hold *budget.Hold, err error) {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(frames)
	if !ok {
		return hold, recvMsg(into)
	}
	// gRPC would take whatever compression some dependency has registered, and the size is then unknown.
	if encoding := stream.RecvCompress(); encoding != "" && encoding != "identity" {
		return nil, status.Error(codes.Unimplemented, "compressed requests are not supported")
	}
	var header [5]byte
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return nil, transportStatus(err)
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	switch {
	case header[0] != 0:
		return nil, status.Error(codes.Internal, "the message is compressed, but the call names no encoding")
	case size > wire.MaxMessageBytes:
		return nil, status.Errorf(codes.ResourceExhausted, "received message larger than max (%d vs. %d)", size, wire.MaxMessageBytes)
	case size > budget.Small:
		if hold, err = admit(ctx, budget.Requests, int(size)); err != nil {
			return nil, s.status(ctx, err)
		}
	}
	if err := readMessage(ctx, stream, int(size), hold, into); err != nil {
		hold.Release()
		return nil, err
	}
	return hold, nil
}

func readMessage(ctx context.Context, stream frames, size int, hold *budget.Hold, into any) error {
	done := func() {}
	if hold != nil {
		done = awaitClient(ctx, hold)
	}
	data, err := stream.Read(size)
	done()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return transportStatus(err)
	}
	defer data.Free()
	if err := (wire.Codec{}).Unmarshal(data, into); err != nil {
		return status.Errorf(codes.Internal, "failed to unmarshal the received message: %v", err)
	}
	return nil
}

// admit counts a full window for a call that waits, since its client goes on sending.
func admit(ctx context.Context, lane budget.Lane, size int) (*budget.Hold, error) {
	hold, err := lane.Admit(ctx, size, wire.StreamWindow)
	if errors.Is(err, budget.ErrBusy) {
		err = errBusy
	}
	return hold, err
}

func transportStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus || errors.Is(err, io.EOF) {
		return err
	}
	return status.Error(codes.Unavailable, "the message broke off")
}
