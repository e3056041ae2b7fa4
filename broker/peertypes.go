package broker

import (
	"context"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// How long the peers have to respond to a query for their types.
	typeQueryTimeout      = 3 * time.Second
	radioTypeQueryTimeout = 10 * time.Second

	queryIDBytes = 8
)

// peerTypes is one peer's response to a query for its types.
type peerTypes struct {
	peerName string
	page     *pb.TypesResponse
}

// queryPeerTypes sends query to the peers that are not in unreached, and adds their responses to merger.
// It returns unreached together with the peers that did not respond, sorted.
func (b *Broker) queryPeerTypes(ctx context.Context, query *pb.TypesRequest, merger *typeMerger, unreached []string) []string {
	timeout := typeQueryTimeout
	if b.config.Radio {
		timeout = radioTypeQueryTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	peers, queryID := b.describePeers(), rand.Uint64()
	responses := make(chan peerTypes, len(peers))
	b.callNode(func(monotonic.Time) { b.typeQueries[queryID] = responses })
	defer b.callNode(func(monotonic.Time) { delete(b.typeQueries, queryID) })

	body, err := proto.MarshalOptions{}.MarshalAppend(binary.LittleEndian.AppendUint64(nil, queryID), query)
	awaited := map[string]bool{}
	for _, peer := range peers {
		switch {
		case slices.Contains(unreached, peer.Name):
		case err == nil && b.sendMessage(peer.Name, topicTypesRequest, body):
			awaited[peer.Name] = true
		default:
			unreached = append(unreached, peer.Name)
		}
	}
	for len(awaited) > 0 && ctx.Err() == nil {
		select {
		case response := <-responses:
			delete(awaited, response.peerName)
			merger.add(response.peerName, response.page)
		case <-ctx.Done():
		}
	}
	unreached = slices.AppendSeq(unreached, maps.Keys(awaited))
	slices.Sort(unreached)
	return unreached
}

func (b *Broker) handleTypesRequest(message node.PeerMessage) {
	var query pb.TypesRequest
	if len(message.Body) < queryIDBytes || proto.Unmarshal(message.Body[queryIDBytes:], &query) != nil {
		return
	}
	pattern, err := match.ParsePattern(query.Pattern)
	if err != nil {
		return
	}
	queryID := slices.Clone(message.Body[:queryIDBytes])
	if body, err := (proto.MarshalOptions{}).MarshalAppend(queryID, b.listPublishedTypes(pattern, &query)); err == nil {
		b.sendMessage(message.From, topicTypesResponse, body)
	}
}

func (b *Broker) handleTypesResponse(message node.PeerMessage) {
	var page pb.TypesResponse
	if len(message.Body) < queryIDBytes || proto.Unmarshal(message.Body[queryIDBytes:], &page) != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case b.typeQueries[binary.LittleEndian.Uint64(message.Body)] <- peerTypes{message.From, &page}:
	default: // the query has ended
	}
}
