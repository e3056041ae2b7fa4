package broker

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// minPeerPageSize is the fewest types that each broker is asked for, since the client's rights may hide most of them.
const minPeerPageSize = 1000

// Types implements [pb.FieldcastServer]. It merges the catalog with the types that have been published at each broker.
// Brokers exchange these only for a request, one page at a time.
func (s *service) Types(ctx context.Context, request *pb.TypesRequest) (*pb.TypesResponse, error) {
	client, err := s.authenticateCaller(ctx)
	if err != nil {
		return nil, err
	}
	pattern, err := s.parsePattern(cmp.Or(request.Pattern, ">"))
	if err != nil {
		return nil, err
	}
	if limit := s.config.Limits.Event.NameBytes; len(request.PageToken) > limit {
		return nil, status.Errorf(codes.InvalidArgument, "the page token has %d bytes, which exceeds the limit of %d; use the last response's next_page_token",
			len(request.PageToken), limit)
	}
	page, response := pageLimiter{maxItems: request.PageSize}, &pb.TypesResponse{}
	query := &pb.TypesRequest{Pattern: pattern.String(), PageToken: request.PageToken}
	if page.maxItems != 0 {
		query.PageSize = max(page.maxItems, page.maxItems+1, minPeerPageSize) // one more, unless that overflows, shows whether another page follows
	}
	for {
		merger := &typeMerger{types: map[string]*mergedType{}}
		merger.add("", &pb.TypesResponse{Types: s.listCatalogTypes(pattern, query.PageToken)})
		if !request.CatalogOnly {
			merger.add(s.config.Name, s.listPublishedTypes(pattern, query))
			response.Unreached = s.queryPeerTypes(ctx, query, merger, response.Unreached)
		}
		for _, info := range merger.listComplete() {
			// A publisher may see how the catalog describes its own types, but not what others have published.
			if !client.CanReceive(info.Type) && (!request.CatalogOnly || client.AuthorizePublish(info.Type) != nil) {
				continue
			}
			if !page.tryAdd(info) {
				response.NextPageToken = response.Types[len(response.Types)-1].Type
				return response, nil
			}
			response.Types = append(response.Types, info)
		}
		if merger.completeThrough <= query.PageToken {
			return response, nil
		}
		if ctx.Err() != nil {
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		query.PageToken = merger.completeThrough
	}
}

// listCatalogTypes returns the catalog's types that match pattern and sort after afterName.
func (b *Broker) listCatalogTypes(pattern match.Pattern, afterName string) (types []*pb.TypeInfo) {
	for _, described := range b.catalog.Types() {
		if described.Name <= afterName || !pattern.Matches(described.Name) {
			continue
		}
		info := &pb.TypeInfo{Type: described.Name, InCatalog: true, Description: described.Description}
		for _, attribute := range described.Attributes {
			attributeInfo := &pb.AttributeInfo{Name: attribute.Name, Description: attribute.Description}
			if attribute.Kind != event.KindAbsent {
				attributeInfo.CatalogKind, attributeInfo.Kinds = attribute.Kind.String(), []string{attribute.Kind.String()}
			}
			info.Attributes = append(info.Attributes, attributeInfo)
		}
		types = append(types, info)
	}
	return types
}

// listPublishedTypes returns the page that query asks for of the types that have been published at this broker.
func (b *Broker) listPublishedTypes(pattern match.Pattern, query *pb.TypesRequest) *pb.TypesResponse {
	schemas, page, response := b.node.Schemas(), pageLimiter{maxItems: cmp.Or(query.PageSize, math.MaxUint32)}, &pb.TypesResponse{}
	names := slices.DeleteFunc(schemas.ListTypes(), func(name string) bool { return name <= query.PageToken || !pattern.Matches(name) })
	slices.Sort(names)
	for i, name := range names {
		info := &pb.TypeInfo{Type: name}
		for _, attribute := range schemas.GetAttributes(name) {
			attributeInfo := &pb.AttributeInfo{Name: attribute.Name}
			for kind := event.KindNumber; kind <= event.KindTime; kind++ {
				if attribute.Kinds&(1<<kind) != 0 {
					attributeInfo.Kinds = append(attributeInfo.Kinds, kind.String())
				}
			}
			info.Attributes = append(info.Attributes, attributeInfo)
		}
		if !page.tryAdd(info) {
			response.NextPageToken = names[i-1]
			break
		}
		response.Types = append(response.Types, info)
	}
	return response
}

// typeMerger combines one page of types from each of several sources.
type typeMerger struct {
	types map[string]*mergedType
	// completeThrough is the lowest name at which a source's page was cut off, or "" if none was.
	completeThrough string
}

type mergedType struct {
	*pb.TypeInfo
	attributes map[string]*pb.AttributeInfo // by case-folded name
}

// add merges the types that were published at a broker. The catalog's are added first, with an empty brokerName.
func (m *typeMerger) add(brokerName string, page *pb.TypesResponse) {
	if last := page.NextPageToken; last != "" && (m.completeThrough == "" || last < m.completeThrough) {
		m.completeThrough = last
	}
	for _, info := range page.Types {
		merged := m.types[info.Type]
		if merged == nil {
			merged = &mergedType{&pb.TypeInfo{Type: info.Type, InCatalog: info.InCatalog, Description: info.Description}, map[string]*pb.AttributeInfo{}}
			m.types[info.Type] = merged
		}
		if brokerName != "" {
			merged.Brokers = append(merged.Brokers, brokerName)
		}
		for _, attribute := range info.Attributes {
			merged.addAttribute(attribute)
		}
	}
}

func (t *mergedType) addAttribute(attribute *pb.AttributeInfo) {
	existing := t.attributes[event.Fold(attribute.Name)]
	if existing == nil {
		t.attributes[event.Fold(attribute.Name)] = attribute
		t.Attributes = append(t.Attributes, attribute)
		return
	}
	for _, kind := range attribute.Kinds {
		if !slices.Contains(existing.Kinds, kind) {
			existing.Kinds = append(existing.Kinds, kind)
		}
	}
}

// listComplete returns, sorted by name, the types to which no source's next page can add anything.
func (m *typeMerger) listComplete() (types []*pb.TypeInfo) {
	for _, name := range slices.Sorted(maps.Keys(m.types)) {
		if m.completeThrough != "" && name > m.completeThrough {
			break
		}
		slices.Sort(m.types[name].Brokers)
		types = append(types, m.types[name].TypeInfo)
	}
	return types
}
