package nodetest

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/keystate"
)

// KeyState is a Fixture with a dispatcher and the parts of package keystate.
type KeyState struct {
	*Fixture
	Scanner *keystate.Scanner
	Cache   *keystate.Cache
	View    *keystate.View
}

// OpenKeyState adds to f a dispatcher, a cache and a view. Each scan step visits one record.
func (f *Fixture) OpenKeyState(memoryLimit int64) *KeyState {
	k := &KeyState{Fixture: f, Scanner: keystate.NewScanner(1)}
	config := keystate.Config{
		BrokerName: BrokerName, MemoryLimit: memoryLimit, Retention: Retention,
		Journal: f.Journal, Sequences: f.Sequences, Pool: f.Pool, Interest: f.Interest, Scanner: k.Scanner,
	}
	k.Cache = keystate.NewCache(config)
	k.View = keystate.NewView(config, k.Cache)
	f.OpenDispatcher(dispatch.Config{WasCleanShutdown: true, LastValues: k.Cache})
	if err := k.Cache.Load(f.Disk, false); err != nil {
		panic(err)
	}
	return k
}

// Publish takes valid events through the steps of a publication. deliver gets their hits in localIndex.
func Publish[L any](k *KeyState, localIndex *match.Table[L], deliver func(*dispatch.Transaction, []match.Hits[L]), events ...event.Event) {
	d := k.Dispatcher
	matches := dispatch.NewMatcher(d, localIndex).MatchPublication(dispatch.Publication{Rows: PackRows(events...)})
	admission := d.CheckAdmission(k.Now, &matches.MatchedBatch, nil)
	d.RecordOutcome(&admission, &matches.MatchedBatch)
	txn := d.BeginPublish(k.Now, int64(k.Now), &admission, &matches.MatchedBatch)
	deliver(txn, matches.LocalHits)
	d.SelectPeers(txn)
	k.Cache.Update(txn)
	d.EnqueueForPeers(txn)
	d.CommitPublish(&admission, txn)
	k.View.FinishTransaction(k.Now)
}
