package broker

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	maxAddresses        = 1024
	maxDurableNameBytes = 1024
)

// buildOptions checks a subscription request against the limits and the client's rights, and compiles it.
// It adds the client's name to the request's addresses.
func (b *Broker) buildOptions(client caller, request *pb.SubscribeRequest) (options subscriber.Options, err error) {
	if err := b.checkNames(client, request); err != nil {
		return options, err
	}
	options = subscriber.Options{Request: request, Owner: client.Name(), MaxSubscriptions: client.MaxSubscriptions(), AllowedPatterns: client.AllowedPatterns()}
	if options.Pattern, err = b.parsePattern(request.Pattern); err != nil {
		return options, err
	}
	if err := client.AuthorizeSubscribe(options.Pattern); err != nil {
		return options, err
	}
	if options.Filter, err = b.compileFilter(options.Pattern, request.Filter, request.Threshold); err != nil {
		return options, err
	}
	if client.Filter() != "" {
		if options.RightsFilter, err = b.catalog.Compile(options.Pattern, client.Filter(), fuzzy.Options{Threshold: 1}); err != nil {
			return options, auth.NewDeniedError("the filter in the rights of %q cannot be applied to %s: %v; subscribe to a narrower pattern, or have the rights corrected",
				client.Name(), options.Pattern, err)
		}
	}
	if options.Owner != "" && !slices.Contains(request.Addresses, options.Owner) {
		request.Addresses = append(request.Addresses, options.Owner)
	}
	return options, nil
}

// checkNames validates a request's durable name and addresses.
func (b *Broker) checkNames(client caller, request *pb.SubscribeRequest) error {
	switch {
	case len(request.Durable) > maxDurableNameBytes:
		return status.Errorf(codes.InvalidArgument, "the durable name has %d bytes, which exceeds the limit of %d; shorten it", len(request.Durable), maxDurableNameBytes)
	case strings.ContainsFunc(request.Durable, unicode.IsControl):
		return status.Errorf(codes.InvalidArgument, "the durable name %q has a control character; remove it", request.Durable)
	case len(request.Addresses) > maxAddresses:
		return status.Errorf(codes.InvalidArgument, "the subscription has %d addresses, which exceeds the limit of %d; split it", len(request.Addresses), maxAddresses)
	}
	for _, address := range request.Addresses {
		if limit := b.config.Limits.Event.NameBytes; address == "" || len(address) > limit {
			return status.Errorf(codes.InvalidArgument, "an address has %d bytes; use from 1 to %d", len(address), limit)
		}
		if client.Identity != nil && !client.isInProcess && address != client.Name() {
			return auth.NewDeniedError("%q may not use the address %q; a client with a certificate has only its own name as an address", client.Name(), address)
		}
	}
	return nil
}

func (b *Broker) parsePattern(text string) (match.Pattern, error) {
	if limit := b.config.Limits.Event.NameBytes; len(text) > limit {
		return match.Pattern{}, status.Errorf(codes.InvalidArgument, "the pattern has %d bytes, which exceeds the limit of %d; shorten it", len(text), limit)
	}
	pattern, err := match.ParsePattern(text)
	if err != nil {
		return pattern, status.Error(codes.InvalidArgument, err.Error())
	}
	return pattern, nil
}

// compileFilter compiles a filter with the catalog's defaults for pattern. Its error has the column as a status detail.
func (b *Broker) compileFilter(pattern match.Pattern, text string, threshold float64) (*fuzzy.Filter, error) {
	filter, err := b.catalog.Compile(pattern, text, fuzzy.Options{Threshold: threshold, Limits: b.config.Limits.Filter})
	if err == nil {
		return filter, nil
	}
	result := status.New(codes.InvalidArgument, err.Error())
	if syntaxErr, ok := errors.AsType[*fuzzy.Error](err); ok {
		if detailed, err := result.WithDetails(&pb.FilterError{Column: uint32(syntaxErr.Column), Message: syntaxErr.Message}); err == nil {
			result = detailed
		}
	}
	return nil, result.Err()
}
