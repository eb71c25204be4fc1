// Package seal makes words for URLs that only this process can read or make.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"slices"
)

// Key is random, and is never stored.
type Key struct {
	aead     cipher.AEAD
	nonceKey string
}

// NewKey returns a key that opens only its own words.
func NewKey() Key {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err)
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		panic(err)
	}
	return Key{aead, rand.Text()}
}

// Seal returns the same word each time, so that a page that is drawn again has the same links.
func (k Key) Seal(text []byte) string {
	mac := hmac.New(sha256.New, []byte(k.nonceKey))
	mac.Write(text)
	nonce := mac.Sum(nil)[:k.aead.NonceSize()]
	return base64.RawURLEncoding.EncodeToString(k.aead.Seal(slices.Clone(nonce), nonce, text, nil))
}

// Open is the inverse of Seal.
func (k Key) Open(word string) (text []byte, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(word)
	n := k.aead.NonceSize()
	if err != nil || len(sealed) < n {
		return nil, false
	}
	text, err = k.aead.Open(nil, sealed[:n], sealed[n:], nil)
	return text, err == nil
}
