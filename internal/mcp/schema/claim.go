package schema

// Claim names whoever holds something now. The zero value is nobody.
type Claim struct {
	Token string `json:"token,omitempty"` // tells one claim from another
	Lease string `json:"lease,omitempty"` // tells whether its replica lives
}

// Restorer says who is restoring a session.
type Restorer struct {
	Claim

	From int `json:"from,omitempty"` // the generation that was lost
}

// Listeners says who has each end of a session's standalone stream.
type Listeners struct {
	Reader Claim `json:"reader,omitzero"` // the client's connection
	Holder Claim `json:"holder,omitzero"` // the connection to the server

	// Wanted is set from a client's GET until the stream has lingered out.
	Wanted bool `json:"wanted,omitempty"`

	// Sender is the reader that claimed the events up to Delivered, until it has said how many of them it sent.
	Sender Claim `json:"sender,omitzero"`

	Delivered int64 `json:"delivered,omitempty"` // the last event handed to a client

	// Trail is where the events up to Stored leave the server's stream, and outlasts them.
	// A reader moves both along, and so does a holder when it leaves.
	Stored int64 `json:"stored,omitempty"`
	Trail

	Held bool `json:"held,omitempty"` // there has been a holder

	Cookies []Digest `json:"cookies,omitempty"` // of the last reader, if it had no token
}

// Grants returns what a reader needs for what is stored.
func (l Listeners) Grants() Grants { return Grants{Cookies: l.Cookies} }

// Trail is a place in the server's standalone stream, and one before that. Each is "<generation> <its event id>".
type Trail struct {
	Upstream string `json:"upstream,omitempty"`
	Earlier  string `json:"earlier,omitempty"`
}

// Reach moves on to the place of a stored record, if it has one.
func (t *Trail) Reach(place string) {
	if place != "" && place != t.Upstream {
		t.Earlier, t.Upstream = t.Upstream, place
	}
}
