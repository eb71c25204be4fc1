package resume

import (
	"mime"
	"net/http"
	"regexp"
	"strings"
	"time"
)

const (
	headerSession = "Mcp-Session-Id"
	headerVersion = "Mcp-Protocol-Version"
	headerCursor  = "Last-Event-Id"

	mediaJSON = "application/json"
	mediaSSE  = "text/event-stream"

	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
	methodCancelled   = "notifications/cancelled"
	methodPing        = "ping"
	methodSetLevel    = "logging/setLevel"
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
	methodListen      = "subscriptions/listen"
)

// isModern reports whether a revision is one without sessions.
func isModern(version string) bool { return atLeast(version, "2026-07-28") }

// isPrimed reports whether a revision's clients accept events with no data.
func isPrimed(version string) bool { return atLeast(version, "2025-11-25") }

func atLeast(version, revision string) bool {
	if version < revision {
		return false
	}
	_, err := time.Parse(time.DateOnly, version)
	return err == nil
}

// isEventStream is as lenient as the most lenient client, so that no spelling
// of the media type gets a stream past the filter.
func isEventStream(header http.Header) bool {
	return strings.Contains(strings.ToLower(header.Get("Content-Type")), mediaSSE)
}

// isPlainUTF8 reports whether no server would decode the body into other text.
func isPlainUTF8(header http.Header) bool {
	encoding := strings.ToLower(strings.Join(header.Values("Content-Encoding"), ","))
	media := strings.ToLower(strings.Join(header.Values("Content-Type"), ","))
	return (encoding == "" || encoding == "identity") && strings.Count(media, "charset") == len(utf8Charset.FindAllString(media, -1))
}

var utf8Charset = regexp.MustCompile(`charset="?utf-?8"?\s*(;|$)`)

func acceptsEventStream(header http.Header) bool {
	accept := strings.Join(header.Values("Accept"), ",")
	for item := range strings.SplitSeq(accept, ",") {
		if media, _, _ := mime.ParseMediaType(item); media == mediaSSE || media == "text/*" || media == "*/*" {
			return true
		}
	}
	return accept == ""
}

// stripHopByHop removes the headers that were meant for one connection only.
func stripHopByHop(header http.Header) {
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range [...]string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		delete(header, name)
	}
}
