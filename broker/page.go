package broker

import "google.golang.org/protobuf/proto"

// maxPageBytes keeps a page of a listing well under gRPC's default receive limit of 4 MiB.
const maxPageBytes = 1 << 20

// pageLimiter counts the items of one response to a paginated request. A maxItems of 0 means no limit at all.
type pageLimiter struct {
	maxItems, itemCount uint32
	byteCount           int
}

// tryAdd counts item and reports true, unless the page is full.
func (p *pageLimiter) tryAdd(item proto.Message) bool {
	if p.maxItems == 0 {
		return true
	}
	if p.itemCount >= p.maxItems || p.byteCount >= maxPageBytes {
		return false
	}
	p.itemCount++
	p.byteCount += proto.Size(item)
	return true
}
