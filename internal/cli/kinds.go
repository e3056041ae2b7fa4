package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// ParseKind returns the kind with the given name, ignoring case.
func ParseKind(name string) (event.Kind, error) {
	for kind := event.KindNumber; kind <= event.KindTime; kind++ {
		if strings.EqualFold(name, kind.String()) {
			return kind, nil
		}
	}
	return 0, fmt.Errorf("unknown kind %q; use number, integer, text, boolean or time", name)
}

// fetchCatalogKinds returns the kinds that the broker's catalog declares for eventType, keyed by [event.Fold] of the attribute name.
func fetchCatalogKinds(ctx context.Context, c *client.Client, eventType string) (map[string]event.Kind, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := c.API().Types(ctx, &pb.TypesRequest{Pattern: eventType, CatalogOnly: true})
	if err != nil && !errors.Is(err, client.ErrDenied) { // a client may be authorized to publish a type but not to list it
		return nil, err
	}
	kinds := map[string]event.Kind{}
	for _, info := range response.GetTypes() {
		for _, attribute := range info.Attributes {
			if kind, err := ParseKind(attribute.CatalogKind); err == nil {
				kinds[event.Fold(attribute.Name)] = kind
			}
		}
	}
	return kinds, nil
}
