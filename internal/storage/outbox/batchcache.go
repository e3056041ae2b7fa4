package outbox

import "github.com/fieldcast/fieldcast/internal/base/intrusive"

// batchCacheBytes limits the memory of the batches that have been loaded from disk.
const batchCacheBytes = 8 << 20

// batchCache holds the batches that were loaded most recently, so that several outboxes share one disk read.
type batchCache struct {
	byID      map[uint64]*cachedBatch
	order     intrusive.List[cachedBatch] // oldest first
	byteCount int64
}

type cachedBatch struct {
	batch *Batch
	link  intrusive.Link[cachedBatch]
}

// get returns the batch with an id, or nil.
func (c *batchCache) get(id uint64) *Batch {
	if cached := c.byID[id]; cached != nil {
		return cached.batch
	}
	return nil
}

// add inserts batches, and first evicts older ones to make space. None of the new ones is evicted, however large they are.
func (c *batchCache) add(batches []*Batch) {
	var addedBytes int64
	for _, batch := range batches {
		c.remove(batch.BaseSequence)
		addedBytes += batch.memoryBytes()
	}
	for c.order.Front() != nil && c.byteCount+addedBytes > batchCacheBytes {
		c.remove(c.order.Front().batch.BaseSequence)
	}
	for _, batch := range batches {
		cached := &cachedBatch{batch: batch}
		c.byID[batch.BaseSequence] = cached
		c.order.PushBack(&cached.link, cached)
	}
	c.byteCount += addedBytes
}

func (c *batchCache) remove(id uint64) {
	if cached := c.byID[id]; cached != nil {
		delete(c.byID, id)
		c.order.Remove(&cached.link)
		c.byteCount -= cached.batch.memoryBytes()
	}
}
