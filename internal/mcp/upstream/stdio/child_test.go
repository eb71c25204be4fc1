package stdio

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
)

func TestSlowClientKeepsNoPlaceThatOtherChildrenNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, x := newChild(nil, slog.New(slog.DiscardHandler), true), &exchange{ctx: t.Context(), out: newOutlet(t.Context()), streams: true, waiting: jsonrpc.Pending{{ID: "1", Method: "m"}}}
		if err := c.router.add(x); err != nil {
			t.Fatal(err)
		}
		places, done := make(chan struct{}, 2), make(chan struct{})
		places <- struct{}{}
		go func() {
			defer close(done)
			c.dispatch(line{text: []byte(`{"jsonrpc":"2.0","method":"n","params":{"p":"` + strings.Repeat("x", 100<<10) + `"}}`)}, places)
		}()
		select {
		case <-done:
			t.Fatal("the message did not wait for its client while a place was free")
		case <-time.After(time.Hour):
		}
		places <- struct{}{}
		select {
		case <-done:
		case <-time.After(2 * stallTime):
			t.Error("the last place is still kept")
		}
		if _, err := x.out.Read(make([]byte, 1)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("its client got %v", err)
		}
		_ = x.out.Close()
	})
}
