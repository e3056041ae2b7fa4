package storage_test

import (
	"math"
	"slices"
	"testing"

	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/diskpb"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestLoadRecordsVisitsExactlyTheKeysWithThePrefix(t *testing.T) {
	disk, prefix := memdisk.New(), storage.PrefixPeerInterest
	disk.Write([]storage.Op{
		{Key: prefix.Key(6, math.MaxUint64), Value: []byte("before")},
		{Key: prefix.Key(7), Value: []byte("bare")},
		{Key: prefix.NamedKey("日本", 7), Value: []byte("named")},
		{Key: prefix.Key(7, math.MaxUint64), Value: []byte("highest")},
		{Key: prefix.Key(8), Value: []byte("after")},
	}, true)
	var actual []string
	must.Succeed(t, storage.LoadRecords(disk, prefix.Key(7), func(_, value []byte) error {
		actual = append(actual, string(value))
		return nil
	}))
	if expected := []string{"bare", "named", "highest"}; !slices.Equal(actual, expected) {
		t.Errorf("visited %q, expected %q", actual, expected)
	}
}

func TestLoadMessagesStopsAtACorruptRecordAndNamesItsKey(t *testing.T) {
	disk, empty := memdisk.New(), storage.MarshalMessage(new(diskpb.Peer))
	disk.Write([]storage.Op{
		{Key: storage.PrefixPeer.NamedKey("1"), Value: empty},
		{Key: storage.PrefixPeer.NamedKey("2"), Value: []byte{0xff}},
		{Key: storage.PrefixPeer.NamedKey("3"), Value: empty},
	}, true)
	var actual []string
	must.FailWith(t, storage.LoadMessages(disk, storage.PrefixPeer.Key(), func(key []byte, _ *diskpb.Peer) error {
		actual = append(actual, string(key))
		return nil
	}), `record "p2"`)
	if expected := []string{"p1"}; !slices.Equal(actual, expected) {
		t.Errorf("visited %q, expected %q", actual, expected)
	}
}
