package storage

import "encoding/binary"

// Prefix is the first byte of a key, and identifies the kind of record. The rest of the key is
// zero or more 8-byte big-endian numbers, and then an optional name.
type Prefix byte

// The prefixes of all records. Each comment gives the rest of the key, and then the value.
// They are part of the data format, and must not change.
const (
	PrefixMeta Prefix = 'm' // nothing: diskpb.Meta

	PrefixBatch          Prefix = 'b' // batch id: diskpb.Batch and the packed rows
	PrefixBatchRefCount  Prefix = 'r' // batch id: two varints, the number of entries that refer to the batch and its size
	PrefixQueue          Prefix = 'l' // outbox id, priority: diskpb.Queue
	PrefixEntry          Prefix = 'e' // outbox id, priority, the entry's last sequence number: diskpb.Entry
	PrefixConflationSlot Prefix = 'x' // outbox id, type + "\x00" + key: diskpb.KeyedEvent

	PrefixPeer         Prefix = 'p' // peer name: diskpb.Peer
	PrefixPeerReceived Prefix = 'c' // peer name: peerpb.Ack with the sequence numbers received from the peer
	PrefixPeerSummary  Prefix = 'u' // the peer's outbox id: peerpb.Changes with only the version and the summary
	PrefixPeerWatch    Prefix = 'w' // the peer's outbox id, type: one byte, which is 1 once the watch is open
	PrefixPeerInterest Prefix = 'i' // the peer's outbox id, subscription id: peerpb.Interest

	PrefixSubscription Prefix = 's' // subscription id: diskpb.Subscription
	PrefixLastValue    Prefix = 'k' // type + "\x00" + key: diskpb.KeyedEvent
	PrefixType         Prefix = 't' // type: diskpb.Type
	PrefixPublisher    Prefix = 'n' // identity + "\x00" + publisher id: diskpb.Publisher
)

const numberSize = 8

// Key returns the key that consists of the prefix and numbers.
func (p Prefix) Key(numbers ...uint64) []byte {
	key := append(make([]byte, 0, 1+numberSize*len(numbers)), byte(p))
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return key
}

// NamedKey returns the key that consists of the prefix, numbers and then name.
func (p Prefix) NamedKey(name string, numbers ...uint64) []byte {
	return append(p.Key(numbers...), name...)
}

// ParseKeyNumber returns the number at index in a key.
func ParseKeyNumber(key []byte, index int) uint64 {
	return binary.BigEndian.Uint64(key[1+numberSize*index:])
}

// ParseKeyName returns the name in a key that has numberCount numbers.
func ParseKeyName(key []byte, numberCount int) string { return string(key[1+numberSize*numberCount:]) }
