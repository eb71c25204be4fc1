package stdio

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
)

func TestSlowClientKeepsNoPlaceThatOtherChildrenNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := budget.New(budget.Least).For(t.Context(), "")
		c, x := newChild(nil, slog.New(slog.DiscardHandler), true), &exchange{ctx: ctx, out: newOutlet(ctx), streams: true, waiting: jsonrpc.Pending{{ID: "1", Method: "m"}}}
		if err := c.router.add(x); err != nil {
			t.Fatal(err)
		}
		places, done := make(chan struct{}, 2), make(chan struct{})
		places <- struct{}{}
		go func() {
			defer close(done)
			c.dispatch(line{text: []byte(`{"jsonrpc":"2.0","method":"n","params":{"p":"` + strings.Repeat("x", 100<<10) + `"}}`)}, places)
		}()
		waitsWhile := func(what string) {
			select {
			case <-done:
				t.Fatal("the call was ended while " + what)
			case <-time.After(time.Hour + time.Second):
			}
		}
		waitsWhile("a place was free")
		all, _ := budget.Messages.Try(ctx, budget.Least)
		places <- struct{}{}
		waitsWhile("there was no memory for its message")
		all.Release()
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
