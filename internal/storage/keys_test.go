package storage

import "testing"

func TestPrefixesMatchTheStoredFormat(t *testing.T) {
	for expected, actual := range map[byte]Prefix{
		'm': PrefixMeta, 'b': PrefixBatch, 'r': PrefixBatchRefCount, 'l': PrefixQueue, 'e': PrefixEntry, 'x': PrefixConflationSlot,
		'p': PrefixPeer, 'c': PrefixPeerReceived, 'u': PrefixPeerSummary, 'w': PrefixPeerWatch, 'i': PrefixPeerInterest,
		's': PrefixSubscription, 'k': PrefixLastValue, 't': PrefixType, 'n': PrefixPublisher,
	} {
		if byte(actual) != expected {
			t.Errorf("prefix = %q, expected %q", byte(actual), expected)
		}
	}
}

func TestKeyIsThePrefixAndBigEndianNumbersAndTheName(t *testing.T) {
	const expected = "x\x00\x00\x00\x00\x00\x00\x01\x02\xff\x00\x00\x00\x00\x00\x00\x00name"
	key := PrefixConflationSlot.NamedKey("name", 0x102, 0xff<<56)
	if string(key) != expected {
		t.Fatalf("NamedKey = %q, expected %q", key, expected)
	}
	if first, second, name := ParseKeyNumber(key, 0), ParseKeyNumber(key, 1), ParseKeyName(key, 2); first != 0x102 || second != 0xff<<56 || name != "name" {
		t.Errorf("%q parses as %#x, %#x and %q", key, first, second, name)
	}
}
