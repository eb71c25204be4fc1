package resume_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/testkit/faultystore"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

func TestCookiesSetAlongTheWayDoNotChangeTheCaller(t *testing.T) {
	t.Parallel()
	inBothModesOnFakeClock(t, func(_ *testing.T, c *cluster) {
		c.wrap = login{anonymous: true}.wrap
		a, b := c.start(), c.start()
		anonymous := c.connect(a)
		cursor := as(anonymous, cookies("AWSALB=1; node=a")).With("X-Set-Cookie", "node=b").Call("1", "count", `{}`).Primed()
		as(anonymous, cookies("AWSALB=2; node=b")).On(b.url).Get(cursor).Result()

		// The server renews the cookie that is the credential.
		client := as(c.client(a), cookies("sid=ada/0")).With("X-Set-Cookie", "sid=ada/1; HttpOnly").Initialize()
		for i := 1; i < 40; i++ {
			call := as(client, cookies(fmt.Sprint("sid=ada/", i))).With("X-Set-Cookie", fmt.Sprint("sid=ada/", i+1)).Call("1", "count", `{}`)
			as(client, cookies(fmt.Sprint("sid=ada/", i+1))).On(b.url).Get(call.Primed()).Result()
		}
		logout := as(client, cookies("sid=ada/40")).With("X-Set-Cookie", "sid=nobody/1; Max-Age=0").Call("1", "count", `{}`).Primed()
		as(client, cookies("sid=nobody/1")).Get(logout).Want(http.StatusForbidden)
	})
}

func TestLoginByCookieGuardsWhatIsStoredAfterIt(t *testing.T) {
	t.Parallel()
	inBothModesOnFakeClock(t, func(_ *testing.T, c *cluster) {
		c.wrap = login{anonymous: true}.wrap
		anonymous := c.loud(c.listener())
		owner := as(anonymous, cookies("sid=ada/1"))
		cursor, stream := owner.Call("1", "count", `{}`).Primed(), owner.Get("")
		start := stream.Primed()
		shout(owner, "private")
		stream.Take("private").Close()
		for _, other := range []mcptest.Client{anonymous, as(anonymous, cookies("sid=bob/1"))} {
			other.Get(cursor).Want(http.StatusForbidden)
			other.Get(start).Take(fixtureGap).Close()
		}
		owner.Get(cursor).Result()
	})
}

func TestLoginCookieIsNotTakenForABalancers(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sid", "AWSELBAuthSessionCookie-0", "NSC_AAAC", "lb_session", "affinity_token"} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, c *cluster) {
				c.wrap = func(next http.Handler) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if _, err := r.Cookie(name); err != nil {
							w.WriteHeader(http.StatusUnauthorized)
							return
						}
						next.ServeHTTP(w, r)
					})
				}
				owner := as(c.client(c.start()), cookies(name+"=ada")).Initialize()
				call := owner.Call("1", "count", `{"text":"private"}`)
				cursor := call.Primed()
				call.Result()
				lacks(t, "bob's replay", as(owner, cookies(name+"=bob")).Get(cursor).Body(), "private")
			})
		})
	}
}

func TestLoginByCookieClosesTheStandaloneStream(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"opened later", "standing by"} {
		t.Run(when, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, c *cluster) {
				// Only ada may open the server's stream.
				c.wrap = func(next http.Handler) http.Handler {
					return login{anonymous: true}.wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if user, _ := userOf(r); r.Method == http.MethodGet && user != "ada" && when == "opened later" {
							w.WriteHeader(http.StatusUnauthorized)
							return
						}
						next.ServeHTTP(w, r)
					}))
				}
				nobody := c.loud(c.listener())
				owner := as(nobody, cookies("sid=ada/1"))
				var other *mcptest.Reply
				if when == "standing by" {
					other = nobody.Get("")
				}
				stream := owner.Get("")
				shout(owner, "seen")
				stream.Take("seen").Close()
				time.Sleep(time.Millisecond)
				if other == nil {
					other = nobody.Get("")
				}
				shout(owner, "private")
				time.Sleep(5 * time.Second)
				owner.Do(http.MethodDelete, "")
				lacks(t, "the stream of a request with no credential", other.Body(), "private")
			})
		})
	}
}

func TestHolderForOtherCookiesStoresNothingForTheNextReader(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		// The first replica is slow to hear that its holder has been displaced.
		c.faults.After = func(ctx context.Context, next store.EventStore, key store.Key, index int64, opts store.AfterOptions) faultystore.Events {
			return func(yield func(store.Event, error) bool) {
				for event, err := range next.After(ctx, key, index, opts) {
					if opts.Follow && key.Stream == "listener" {
						retry.Sleep(ctx, time.Minute)
					}
					if !yield(event, err) {
						return
					}
				}
			}
		}
		purged := make(chan struct{})
		c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
			if user, _ := userOf(r); user != "ada" {
				close(purged)
				time.Sleep(time.Second)
			} else if r.Method == http.MethodGet {
				mcptest.Send(w, mcptest.Progress(1))
				<-purged
				mcptest.Send(w, `{"jsonrpc":"2.0","method":"private"}`)
			}
			<-r.Context().Done()
		})
		nobody := c.connect(c.listener())
		as(nobody, cookies("sid=ada/1")).Get("").Take("1").Close()
		c.faults.After = nil
		other := nobody.On(c.start().url).Get("")
		time.Sleep(5 * time.Second)
		nobody.Do(http.MethodDelete, "")
		lacks(t, "the stream of a request with no credential", other.Body(), "private")
	})
}

func TestStreamIsNeverOpenedWithCookiesThatItsReaderLacks(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(away *absence, nobody, ada mcptest.Client) *mcptest.Reply{
		"by the reader before": func(_ *absence, nobody, ada mcptest.Client) *mcptest.Reply {
			ada.Get("")
			time.Sleep(15 * time.Second)
			return nobody.Get("")
		},
		"by one that has stood by": func(_ *absence, nobody, ada mcptest.Client) *mcptest.Reply {
			ada.Get("")
			nobody.Get("").Close()
			time.Sleep(15 * time.Second)
			return nobody.Get("")
		},
		"by a restore": func(away *absence, nobody, ada mcptest.Client) *mcptest.Reply {
			stream := nobody.Get("")
			away.Store(true)
			ada.Call("1", "any", `{}`).Result()
			return stream
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, c *cluster) {
				var home atomic.Value
				c.faults.Before = func(method faultystore.Method) error {
					if method == faultystore.Purge {
						time.Sleep(3 * time.Second) // in which another connection can do anything
					}
					return nil
				}
				c.script(func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
					if r.Method == http.MethodPost {
						home.Store(r.Header.Get("Mcp-Session-Id"))
						mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
						return
					}
					user, _ := userOf(r)
					for mcptest.Send(w); retry.Sleep(r.Context(), time.Second); {
						mcptest.Send(w, `{"jsonrpc":"2.0","method":"for `+user+` at `+r.Header.Get("Mcp-Session-Id")+`"}`)
					}
				})
				away := new(absence)
				c.wrap = away.wrap
				nobody := c.connect(c.listener(resume.WithLinger(time.Second)))
				stream := join(away, nobody, as(nobody, cookies("sid=ada/1")))
				time.Sleep(15 * time.Second)
				nobody.Call("9", "any", `{}`).Result()
				expectSoon(nobody, stream, 0, fmt.Sprint(" at ", home.Load()))
				lacks(t, "the stream of a request with no credential", stream.Wire.String(), "for ada")
			})
		})
	}
}

func TestReadersThatLackTheCookiesDoNotKeepEachOtherOut(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.faults.Before = func(faultystore.Method) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}
		c.ticking(nil)
		nobody := c.connect(c.listener())
		as(nobody, cookies("sid=ada/1")).Get("").Close()
		defer within(t, 5*time.Second)()
		var gets sync.WaitGroup
		for range 4 {
			gets.Go(func() {
				if _, err := nobody.Try(http.MethodGet, ""); err != nil {
					t.Error(err)
				}
			})
		}
		gets.Wait()
	})
}

func TestReaderThatAFullStoreRefusesDisplacesNobody(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
			if writes("listener", `"reader"`)(req) && !writes("", `"cookies"`)(req) {
				return store.AppendResult{}, store.ErrLimit
			}
			return next.Append(ctx, req)
		}
		c.ticking(nil)
		nobody := c.connect(c.listener())
		stream := as(nobody, cookies("sid=ada/1")).Get("")
		nobody.Get("").Want(http.StatusServiceUnavailable)
		expectSoon(nobody, stream, 30*time.Second, mcptest.Progress(2))
	})
}

func TestWhatIsStoredDoesNotGrowWithTheCookies(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		jar := strings.Repeat("a=b; ", 2000)
		owner := as(c.client(c.start()), cookies(jar+"sid=ada/1")).Initialize()
		call := owner.Call("1", "count", `{}`)
		cursor := call.Primed()
		call.Result()
		if stored := must(c.store.Usage(t.Context(), "")); stored > 32<<10 {
			t.Errorf("a session with one call takes %d bytes", stored)
		}
		owner.Get(cursor).Result()
		as(owner, cookies(jar+"sid=bob/1")).Get(cursor).Want(http.StatusNotFound)
	})
}

func TestEmptyBearerDoesNotHideTheOwnersCookie(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.wrap = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.Header.Del("Authorization") // this server goes by cookies
				login{}.wrap(next).ServeHTTP(w, r)
			})
		}
		owner := as(c.client(c.start()), cookies("sid=ada/1")).With("Authorization", "Bearer").Initialize()
		wantNothingStored(t, "bob", owner.With("Cookie", "sid=bob/1"), "")
	})
}

func TestSessionOutlivesACookieThatTheServerDeletes(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.wrap = login{}.wrap
		client := as(c.client(c.start()), cookies("sid=ada/1; oauth_state=x")).Initialize()
		client.With("X-Set-Cookie", "oauth_state=; Max-Age=0").Call("1", "count", `{}`).Result()
		as(client, cookies("sid=ada/1")).Call("2", "count", `{}`).Result()
	})
}

func TestBusyCookieDoesNotEvictAnothersRenewal(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.wrap = login{}.wrap
		client := as(c.client(c.start()), cookies("sid=ada/1; csrf=0")).Initialize()
		client.With("X-Set-Cookie", "sid=ada/2").Call("1", "count", `{}`).Result()
		for i := range 40 {
			r := as(client, cookies(fmt.Sprint("sid=ada/2; csrf=", i))).With("X-Set-Cookie", fmt.Sprint("csrf=", i+1)).Call("1", "count", `{}`)
			r.Body()
			equal(t, fmt.Sprint("status of call ", i), r.Status, http.StatusOK)
		}
	})
}
