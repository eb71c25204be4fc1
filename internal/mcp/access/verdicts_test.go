package access

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func TestStaleVerdictsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := NewVerdicts(nil)
		old, recent := Subject{Key: store.SessionKey{Session: "old"}}, Subject{Key: store.SessionKey{Session: "recent"}}
		v.Note(old, "credential", true, time.Minute)
		time.Sleep(time.Minute)
		v.Note(recent, "credential", true, time.Minute)
		v.ForgetStale(time.Minute)
		if v.AcceptedHere(old, "credential") || !v.AcceptedHere(recent, "credential") {
			t.Errorf("the cache has %v, want only the recent one", v.recent.Keys())
		}
	})
}
