package resume

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
)

// formatVersion is the first byte of every event that this package stores.
const formatVersion = 1

// maxServerCursor is the longest event id of a server's that is remembered.
const maxServerCursor = 2 << 10

var errFormat = errors.New("a stored record is damaged, or was written by a later release")

type recordKind byte

const (
	kindOpen    recordKind = 'o' // event 0 of a call, which gives its client a cursor
	kindMessage recordKind = 'm' // from the server
	kindFault   recordKind = 'f' // an error response of streamd's own
	kindCancel  recordKind = 'c' // data is the id of a cancelled request
	kindGap     recordKind = 'g' // stands where messages of a standalone stream may be missing
)

// record is an event of a call's stream or of a standalone stream. It is
// stored as the format version, the kind, end and upstream each after its
// length as a varint, and then data.
type record struct {
	kind     recordKind
	end      Outcome // set on a call's last record
	upstream string  // on a standalone stream, where to resume the server's
	data     []byte
}

// visible reports whether the record is a message for the client.
func (r record) visible() bool { return r.kind == kindMessage || r.kind == kindFault }

func (r record) encode() []byte {
	b := make([]byte, 0, 6+len(r.end)+len(r.upstream)+len(r.data))
	b = append(b, formatVersion, byte(r.kind))
	b = append(binary.AppendUvarint(b, uint64(len(r.end))), r.end...)
	b = append(binary.AppendUvarint(b, uint64(len(r.upstream))), r.upstream...)
	return append(b, r.data...)
}

func decodeRecord(b []byte) (record, error) {
	if len(b) < 2 || b[0] != formatVersion {
		return record{}, errFormat
	}
	kind, rest := recordKind(b[1]), b[2:]
	var fields [2]string
	for i := range fields {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest[n:])) {
			return record{}, errFormat
		}
		fields[i], rest = string(rest[n:][:size]), rest[n:][size:]
	}
	switch kind {
	case kindOpen, kindMessage, kindFault, kindCancel, kindGap:
		return record{kind: kind, end: Outcome(fields[0]), upstream: fields[1], data: rest}, nil
	default:
		return record{}, errFormat
	}
}

// encodeState stores a struct as the format version and then JSON.
func encodeState[T any](state T) [][]byte {
	data, err := json.Marshal(state)
	if err != nil {
		panic(fmt.Sprintf("resume: encode %T: %v", state, err)) // only plain structs are stored
	}
	return [][]byte{append([]byte{formatVersion}, data...)}
}

func decodeState[T any](b []byte) (T, error) {
	var state T
	if len(b) == 0 || b[0] != formatVersion || json.Unmarshal(b[1:], &state) != nil {
		return state, errFormat
	}
	return state, nil
}
