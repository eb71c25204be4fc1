package schema

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/mcp-streamd/streamd/internal/mcp/schema/taskstate"
)

// Digest stands for a secret in the store.
type Digest string

// DigestOf is salted, so that one secret's digests cannot be linked.
func DigestOf(salt string, parts ...string) Digest {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write(text)
	return Digest(base64.RawURLEncoding.EncodeToString(mac.Sum(nil)))
}

// Equal compares in constant time.
func (d Digest) Equal(other Digest) bool { return hmac.Equal([]byte(d), []byte(other)) }

// Secret salts the digests that link one caller's sessions.
type Secret struct {
	Key string `json:"key"`
}

// Accepted is the credential that the server accepted last. It is empty after a refusal.
type Accepted struct {
	Credential Digest `json:"credential"`
}

// Owner is the caller that a session or a task belongs to.
type Owner struct {
	Caller Digest   `json:"caller"`
	Scopes []string `json:"scopes,omitempty"`

	// Traits is nil in what the first release stored, where only the two above count.
	Traits *Traits `json:"traits,omitempty"`
}

// Traits are what an owner can be recognised by when its credential has changed.
type Traits struct {
	Anonymous bool     `json:"anonymous,omitempty"` // it had no token
	Cookies   []Digest `json:"cookies,omitempty"`   // those that it had instead
	Subject   Digest   `json:"subject,omitempty"`   // who its JWT named
}

// Grants are what a request holds beyond its identity. A replay needs those that its call was made with.
type Grants struct {
	Scopes  []string `json:"scopes,omitempty"`
	Cookies []Digest `json:"cookies,omitempty"`
}

// Cover reports whether g has all of needed.
func (g Grants) Cover(needed Grants) bool {
	return hasAll(g.Scopes, needed.Scopes) && hasAll(g.Cookies, needed.Cookies)
}

// hasAll sorts, since a token can name any number of scopes.
func hasAll[T ~string](have, need []T) bool {
	if len(need) > 0 {
		have = slices.Sorted(slices.Values(have))
	}
	return !slices.ContainsFunc(need, func(item T) bool {
		_, found := slices.BinarySearch(have, item)
		return !found
	})
}

// Known is what the server has vouched for since a session began. Each list has the latest last.
type Known struct {
	Credentials []Digest  `json:"credentials,omitempty"` // of the owner's
	Renewals    []Renewal `json:"renewals,omitempty"`
	Deleted     []Digest  `json:"deleted,omitempty"` // cookies
}

// Renewal is a cookie that the server set in place of another.
type Renewal struct {
	Cookie   Digest `json:"cookie"`
	Original Digest `json:"original"`
}

// Original returns the cookie that one stands for.
func (k Known) Original(cookie Digest) Digest {
	if i := slices.IndexFunc(k.Renewals, func(r Renewal) bool { return r.Cookie == cookie }); i >= 0 {
		return k.Renewals[i].Original
	}
	return cookie
}

// Remaining returns the cookies that the server has not deleted.
func (k Known) Remaining(cookies []Digest) []Digest {
	return slices.DeleteFunc(slices.Clone(cookies), func(cookie Digest) bool { return slices.Contains(k.Deleted, cookie) })
}

// Add takes in news, and forgets the oldest of what it had. A cookie that is
// renewed with every response pushes out only its own earlier values.
func (k *Known) Add(news Known) {
	const perCookie, kept = 16, 64
	for _, fresh := range news.Renewals {
		same := func(r Renewal) bool { return r.Original == fresh.Original }
		if others := slices.DeleteFunc(slices.Clone(k.Renewals), same); len(k.Renewals)-len(others) >= perCookie {
			oldest := slices.IndexFunc(k.Renewals, same)
			k.Renewals = slices.Delete(k.Renewals, oldest, oldest+1)
		}
		k.Renewals = append(k.Renewals, fresh)
	}
	k.Credentials, k.Renewals = latest(append(k.Credentials, news.Credentials...), kept), latest(k.Renewals, kept)
	k.Deleted = latest(append(k.Deleted, news.Deleted...), kept)
}

func latest[T Digest | Renewal](list []T, n int) []T { return list[max(0, len(list)-n):] }

// A task's owner is in its stream's attributes, which outlive the events.
const (
	attrCaller = "caller"
	attrScopes = "scopes" // one per line
	attrTraits = "traits" // JSON
	attrNeeds  = "needs"  // JSON; a call has it too
	attrClient = "client" // JSON
	attrLabel  = "label"
)

// Task is who may use a task, and where it came from.
type Task struct {
	Owner Owner
	Needs *Grants

	Origin

	Client *Client
	Label  string // see [IndexID.Label]
}

// TaskCall is what it takes to run a task's call again.
type TaskCall struct {
	taskstate.Call

	Round int `json:"round,omitempty"`
	Runs  int `json:"runs"` // so far, in that round
}

// Attrs returns the attributes of the task's stream.
func (t Task) Attrs() map[string]string {
	attrs := map[string]string{attrFormat: strconv.Itoa(format), attrCaller: string(t.Owner.Caller)}
	if len(t.Owner.Scopes) > 0 {
		attrs[attrScopes] = strings.Join(t.Owner.Scopes, "\n")
	}
	setAttr(attrs, attrTraits, t.Owner.Traits)
	setAttr(attrs, attrNeeds, t.Needs)
	setAttr(attrs, attrClient, t.Client)
	setText(attrs, attrLabel, t.Label)
	t.addTo(attrs)
	return attrs
}

// ParseTask is the inverse of [Task.Attrs].
func ParseTask(attrs map[string]string) (Task, error) {
	t := Task{Owner: Owner{Caller: Digest(attrs[attrCaller])}, Origin: parseOrigin(attrs), Label: attrs[attrLabel]}
	getAttr(attrs, attrClient, &t.Client) // no task is refused for its story
	if attrs[attrFormat] != strconv.Itoa(format) || !getAttr(attrs, attrTraits, &t.Owner.Traits) || !getAttr(attrs, attrNeeds, &t.Needs) {
		return Task{}, ErrFormat
	}
	if scopes, ok := attrs[attrScopes]; ok {
		t.Owner.Scopes = strings.Split(scopes, "\n")
	}
	return t, nil
}

// Needs returns what a replay must hold. Where its call did not say, that is the owner's scopes.
func (o Owner) Needs(stated *Grants) Grants {
	if stated == nil {
		return Grants{Scopes: o.Scopes}
	}
	return *stated
}

// State is the inverse of [Owner.Needs]: it returns nil if there is no need to store needs.
func (o Owner) State(needs Grants) *Grants {
	if len(needs.Cookies) == 0 && slices.Equal(needs.Scopes, o.Scopes) {
		return nil
	}
	return &needs
}

func setAttr[T Traits | Grants | Client](attrs map[string]string, name string, value *T) {
	if value != nil {
		text, _ := json.Marshal(value) // these are plain structs
		attrs[name] = string(text)
	}
}

func getAttr[T Traits | Grants | Client](attrs map[string]string, name string, value **T) (ok bool) {
	text, present := attrs[name]
	return !present || json.Unmarshal([]byte(text), value) == nil
}
