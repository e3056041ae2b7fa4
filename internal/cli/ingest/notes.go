package ingest

import (
	"fmt"
	"strings"
)

// maxNotes limits the number of notes for one input.
const maxNotes = 100

// noteLog emits at most one note for each key. The key of a note about an attribute is the
// attribute's name. Other keys start with "\x00" to keep them apart from those.
type noteLog struct {
	onNote      func(message string) // may be nil
	emittedKeys map[string]bool
}

// wouldEmit reports whether emitOnce would emit a note for key. Hot paths call it first,
// to avoid allocating the arguments of emitOnce.
func (l *noteLog) wouldEmit(key string) bool {
	return l.onNote != nil && len(l.emittedKeys) < maxNotes && !l.emittedKeys[key]
}

func (l *noteLog) emitOnce(key, format string, args ...any) {
	if !l.wouldEmit(key) {
		return
	}
	if l.emittedKeys == nil {
		l.emittedKeys = map[string]bool{}
	}
	l.emittedKeys[strings.Clone(key)] = true // key may alias the input buffer
	l.onNote(fmt.Sprintf(format, args...))
}
