package timeline

import "testing"

// A live page of the console keeps the focus on a link only if its address stays the same.
func TestCursorIsTheSameEachTime(t *testing.T) {
	t.Parallel()
	at := callCursor{After: "name", Unread: []unread{{Index: 3}}}
	if first, second := encodeCursor(at), encodeCursor(at); first != second {
		t.Errorf("one place has the cursors %s and %s", first, second)
	}
}
