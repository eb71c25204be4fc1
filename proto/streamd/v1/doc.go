// Package streamdv1 is the code generated from streamd.proto, the daemon's
// gRPC contract. Go programs will want package client instead, which adds
// batching and retries.
package streamdv1
