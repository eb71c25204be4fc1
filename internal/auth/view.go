package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/mcp-streamd/streamd/internal/driver"
	"github.com/mcp-streamd/streamd/store"
)

var (
	errReadOnly    = fmt.Errorf("%w: the token is read-only", store.ErrPermission)
	errOtherTenant = fmt.Errorf("%w: the token is for another tenant", store.ErrPermission)
)

// view is the store as one token may use it. It does not embed the store, so
// a method added to the interface cannot slip through unchecked.
type view struct {
	store store.EventStore
	grant
	account      *account
	quota        int64
	maxFollowers int64
}

// mayRead checks a tenant, and replaces an empty one with the token's own.
func (v *view) mayRead(tenant *string) error {
	if v.scope.AllTenants {
		return nil
	}
	if *tenant = cmp.Or(*tenant, v.scope.Tenant); *tenant != v.scope.Tenant {
		return errOtherTenant
	}
	return nil
}

func (v *view) mayWrite(tenant *string) error {
	if v.readOnly {
		return errReadOnly
	}
	return v.mayRead(tenant)
}

// metered runs a write that adds at most n bytes.
func (v *view) metered(ctx context.Context, n int64, write func() error) error {
	if v.quota == 0 {
		return write()
	}
	if n > 0 {
		if err := v.account.reserve(ctx, n, v.quota); err != nil {
			return err
		}
	}
	defer v.account.settle(n)
	return write()
}

func (v *view) Open(ctx context.Context, key store.Key, opts store.StreamOptions) (info store.StreamInfo, err error) {
	if err := v.mayWrite(&key.Tenant); err != nil {
		return info, err
	}
	err = v.metered(ctx, creationCost(key, opts), func() error {
		info, err = v.store.Open(ctx, key, opts)
		return err
	})
	return info, err
}

func (v *view) Append(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	out := v.AppendBatch(ctx, []store.AppendRequest{req})[0]
	return out.AppendResult, out.Err
}

func (v *view) AppendBatch(ctx context.Context, reqs []store.AppendRequest) []store.AppendOutcome {
	var reserved int64
	if v.quota != 0 {
		defer func() {
			if reserved > 0 {
				v.account.settle(reserved)
			}
		}()
	}
	admit := func(req *store.AppendRequest) error {
		if err := v.mayWrite(&req.Key.Tenant); err != nil || v.quota == 0 {
			return err
		}
		n := appendCost(req)
		if err := v.account.reserve(ctx, n, v.quota); err != nil {
			return err
		}
		reserved += n
		return nil
	}
	return driver.Filter(slices.Clone(reqs), admit, func(admitted []store.AppendRequest) []store.AppendOutcome {
		return store.AppendBatch(ctx, v.store, admitted)
	})
}

func (v *view) After(ctx context.Context, key store.Key, index int64, opts store.AfterOptions) iter.Seq2[store.Event, error] {
	err := v.mayRead(&key.Tenant)
	return func(yield func(store.Event, error) bool) {
		if err != nil {
			yield(store.Event{}, err)
			return
		}
		if opts.Follow {
			defer v.account.followers.Add(-1)
			if v.account.followers.Add(1) > v.maxFollowers {
				yield(store.Event{}, fmt.Errorf("%w: the tenant's limit is %d followers", store.ErrLimit, v.maxFollowers))
				return
			}
		}
		v.store.After(ctx, key, index, opts)(yield)
	}
}

func (v *view) Purge(ctx context.Context, key store.Key, through int64) error {
	if err := v.mayWrite(&key.Tenant); err != nil {
		return err
	}
	return v.metered(ctx, 0, func() error { return v.store.Purge(ctx, key, through) })
}

func (v *view) Seal(ctx context.Context, key store.Key) error {
	if err := v.mayWrite(&key.Tenant); err != nil {
		return err
	}
	return v.store.Seal(ctx, key)
}

func (v *view) CloseSession(ctx context.Context, key store.SessionKey) error {
	if err := v.mayWrite(&key.Tenant); err != nil {
		return err
	}
	// Closing a session frees space, but a tombstone for one that never was takes some.
	var cost int64
	if v.quota != 0 {
		if _, err := v.store.StatSession(ctx, key); errors.Is(err, store.ErrNotFound) {
			cost = creationCost(key.Key(""), store.StreamOptions{})
		}
	}
	return v.metered(ctx, cost, func() error { return v.store.CloseSession(ctx, key) })
}

func (v *view) Touch(ctx context.Context, key store.SessionKey) error {
	if err := v.mayWrite(&key.Tenant); err != nil {
		return err
	}
	return v.store.Touch(ctx, key)
}

func (v *view) Restore(ctx context.Context, req store.RestoreRequest) error {
	err := v.mayWrite(&req.Session.Key.Tenant)
	if req.Stream != nil {
		req.Stream = new(*req.Stream)
		err = cmp.Or(err, v.mayWrite(&req.Stream.Key.Tenant))
	}
	if err != nil {
		return err
	}
	return v.metered(ctx, restoreCost(&req), func() error { return v.store.Restore(ctx, req) })
}

func (v *view) Stat(ctx context.Context, key store.Key) (store.StreamInfo, error) {
	if err := v.mayRead(&key.Tenant); err != nil {
		return store.StreamInfo{}, err
	}
	return v.store.Stat(ctx, key)
}

func (v *view) StatSession(ctx context.Context, key store.SessionKey) (store.SessionInfo, error) {
	if err := v.mayRead(&key.Tenant); err != nil {
		return store.SessionInfo{}, err
	}
	return v.store.StatSession(ctx, key)
}

func (v *view) ListStreams(ctx context.Context, key store.SessionKey, page store.Page) ([]store.StreamInfo, string, error) {
	if err := v.mayRead(&key.Tenant); err != nil {
		return nil, "", err
	}
	return v.store.ListStreams(ctx, key, page)
}

func (v *view) ListSessions(ctx context.Context, scope store.Scope, page store.Page) ([]store.SessionInfo, string, error) {
	if scope.AllTenants {
		scope = v.scope
	}
	if err := v.mayRead(&scope.Tenant); err != nil {
		return nil, "", err
	}
	return v.store.ListSessions(ctx, scope, page)
}

func (v *view) Usage(ctx context.Context, tenant string) (int64, error) {
	if err := v.mayRead(&tenant); err != nil {
		return 0, err
	}
	return v.store.Usage(ctx, tenant)
}

func (v *view) Ping(ctx context.Context) error { return v.store.Ping(ctx) }

// Close does nothing: the store is not the view's to close.
func (*view) Close() error { return nil }
