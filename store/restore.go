package store

import "fmt"

// RestoreRequest carries a session, or one part of one of its streams, from
// another store. Times are kept, so what was about to expire still is.
type RestoreRequest struct {
	// Session is created if missing. Its Key, Created, Active and Closed are
	// used; an existing session takes the later Active.
	Session SessionInfo

	// Stream, unless nil, is created if missing, with its Epoch, Created and
	// Options. If it exists with another epoch the result is [ErrConflict].
	// The floor rises to First and the last write to Updated. Sealed takes
	// effect once the stream has reached Next.
	Stream *StreamInfo

	// Events are consecutive events of Stream, each with its Index and Time.
	// Those that the stream already has are skipped. If they start past its
	// end, the floor moves up as for [AppendRequest.MinIndex].
	Events []Event
}

// Validate reports a request that no store accepts.
func (r *RestoreRequest) Validate() error {
	if err := r.Session.Key.Validate(); err != nil {
		return err
	}
	if r.Session.Created.UnixMilli() <= 0 || r.Session.Active.UnixMilli() <= 0 {
		return fmt.Errorf("%w: session times are missing", ErrInvalid)
	}
	if r.Stream == nil {
		if len(r.Events) > 0 {
			return fmt.Errorf("%w: events without a stream", ErrInvalid)
		}
		return nil
	}
	if err := r.validateStream(); err != nil {
		return err
	}
	for i, e := range r.Events {
		if e.Index != r.Events[0].Index+int64(i) || e.Index < r.Stream.First || e.Index >= r.Stream.Next {
			return fmt.Errorf("%w: event %d is out of order or outside the stream's bounds", ErrInvalid, e.Index)
		}
		if e.Time.UnixMilli() <= 0 {
			return fmt.Errorf("%w: event %d has no time", ErrInvalid, e.Index)
		}
	}
	return validateBatch(len(r.Events), func(i int) int { return len(r.Events[i].Data) })
}

func (r *RestoreRequest) validateStream() error {
	s := r.Stream
	switch {
	case r.Session.Closed:
		return fmt.Errorf("%w: a closed session has no streams", ErrInvalid)
	case s.Key.SessionKey() != r.Session.Key:
		return fmt.Errorf("%w: the stream belongs to another session", ErrInvalid)
	case s.Epoch == 0:
		return fmt.Errorf("%w: the stream has no epoch", ErrInvalid)
	case s.First < 0 || s.First > s.Next:
		return fmt.Errorf("%w: first index is not between 0 and the next index", ErrInvalid)
	case s.Created.UnixMilli() <= 0 || s.Updated.UnixMilli() <= 0:
		return fmt.Errorf("%w: stream times are missing", ErrInvalid)
	case s.Next > 2*MaxIndex-1: // a stream goes on counting from a stated MaxIndex
		return fmt.Errorf("%w: next index is above %d", ErrLimit, int64(2*MaxIndex-1))
	}
	if err := s.Key.Validate(); err != nil {
		return err
	}
	return s.Options.Validate()
}
