package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/apicodec/explain"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Explain is the explain subcommand. It prints the terms of a filter and, given an event, why it does or does not match.
type Explain struct {
	Filter    string
	Threshold float64
	// XMLPath, if set, is a subscription file that provides Filter, and the default for Threshold.
	XMLPath string
	// Type, if set, makes a broker evaluate the filter with its catalog's entry for that event type.
	Type string
	// Pairs are the attributes of the event, as name=value.
	Pairs []string
	JSON  bool
}

// Run prints the explanation. An event that does not match is not an error.
func (x *Explain) Run(ctx context.Context, env *Env) error {
	if x.XMLPath != "" {
		spec, err := readXMLSubscription(x.XMLPath)
		if err != nil {
			return err
		}
		x.Filter, x.Threshold = spec.Filter, cmp.Or(x.Threshold, spec.Threshold)
	}
	var response *pb.ExplainResponse
	var err error
	if x.Type == "" {
		response, err = x.evaluateLocally()
	} else {
		response, err = x.evaluateAtBroker(ctx, env)
	}
	switch {
	case err != nil:
		return addFilterExcerpt(err, x.Filter)
	case x.JSON:
		return writeProtoJSON(env.Stdout, response)
	default:
		return x.printExplanation(env.Stdout, response)
	}
}

func (x *Explain) evaluateLocally() (*pb.ExplainResponse, error) {
	filter, err := fuzzy.Compile(x.Filter, fuzzy.Options{Threshold: x.Threshold})
	if err != nil && strings.Contains(err.Error(), "catalog") {
		return nil, fmt.Errorf("%w (explain uses the broker's catalog only with --type TYPE)", err)
	} else if err != nil {
		return nil, err
	}
	e, err := x.parseEvent(ingest.Options{Type: "example"})
	if err != nil {
		return nil, err
	}
	return explain.NewResponse(filter, e), nil
}

func (x *Explain) evaluateAtBroker(ctx context.Context, env *Env) (*pb.ExplainResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c, err := env.dialBroker(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }()
	catalogKinds, err := fetchCatalogKinds(ctx, c, x.Type)
	if err != nil {
		return nil, err
	}
	e, err := x.parseEvent(ingest.Options{Type: x.Type, CatalogKinds: catalogKinds})
	if err != nil {
		return nil, err
	}
	request := &pb.ExplainRequest{Pattern: x.Type, Filter: x.Filter, Threshold: x.Threshold}
	if e != nil {
		request.Event = plain.FromEvent(e)
	}
	return c.API().Explain(ctx, request)
}

// parseEvent returns the event that x.Pairs describes, or nil if x.Pairs is empty.
func (x *Explain) parseEvent(options ingest.Options) (*event.Event, error) {
	if len(x.Pairs) == 0 {
		return nil, nil
	}
	options.Pairs = x.Pairs
	return ingest.ParsePairs(options)
}

func (x *Explain) printExplanation(out io.Writer, response *pb.ExplainResponse) error {
	hasEvent := len(x.Pairs) > 0
	rows := [][]string{{"TERM", "MEMBERSHIP", "WEIGHT", "REACH"}}
	for i, term := range response.Terms {
		if i > 0 && term.Group != response.Terms[i-1].Group {
			rows = append(rows, []string{"or", "", "", ""})
		}
		membership, weight := "", "hard"
		if hasEvent {
			membership = fmt.Sprintf("%.4g", term.Membership)
		}
		if term.Soft {
			weight = fmt.Sprintf("%.4g", term.Weight)
		}
		rows = append(rows, []string{truncateText(term.Text, maxTermWidth), membership, weight, term.Reach})
	}
	if err := writeTable(out, rows); err != nil || !hasEvent {
		return err
	}
	result := fmt.Sprintf("match, score %.6g", response.Score)
	switch {
	case response.Matched:
	case response.Score == 1: // an exact (hard) term failed, so a score of 1 would be misleading
		result = "no match"
	default:
		result = "no " + result
	}
	_, err := fmt.Fprintf(out, "\n%s: %s\n", result, escapeControls(response.Reason))
	return err
}
