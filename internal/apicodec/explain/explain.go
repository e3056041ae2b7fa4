// Package explain converts package fuzzy's explanation of a filter to the API's messages.
package explain

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// maxPlottedTerms limits the terms that get plot data, to keep a response far below gRPC's message size limit.
const maxPlottedTerms = 64

// DescribeTerms describes each of filter's terms without plot data, for a Ready message.
func DescribeTerms(filter *fuzzy.Filter) []*pb.Term { return convertTerms(filter.Explain(nil)) }

// NewResponse describes each of filter's terms, with the curves and areas that the console plots.
// Unless e is nil, it also reports why e does or does not match.
func NewResponse(filter *fuzzy.Filter, e *event.Event) *pb.ExplainResponse {
	explanation := filter.Explain(e)
	response := &pb.ExplainResponse{Terms: convertTerms(explanation), Matched: explanation.Matched, Score: explanation.Score, Reason: explanation.Reason}
	for i, term := range explanation.Terms[:min(len(explanation.Terms), maxPlottedTerms)] {
		figure, converted := term.Figure(), response.Terms[i]
		converted.Curve, converted.Area, converted.ReachArea, converted.ToleranceArea = convertCurve(figure), convertRings(figure.Area), convertRings(figure.Reach), convertRings(figure.Edge)
		if converted.Curve != nil && e != nil {
			converted.Curve.EventX, converted.Curve.HasEvent = filter.Locate(term, e)
		}
	}
	return response
}

func convertTerms(explanation fuzzy.Explanation) []*pb.Term {
	converted := make([]*pb.Term, len(explanation.Terms))
	for i, term := range explanation.Terms {
		converted[i] = &pb.Term{
			Group: uint32(term.Group), Text: term.Text, Attribute: term.Attribute,
			Soft: term.Soft, Weight: term.Weight, Cut: term.Cut, Reach: term.Reach, Membership: term.Membership,
		}
	}
	return converted
}

var unitNames = [...]string{fuzzy.ScaleNumber: "value", fuzzy.ScaleTime: "seconds", fuzzy.ScaleDistance: "metres"}

func convertCurve(figure fuzzy.Figure) *pb.Curve {
	if len(figure.Curve) == 0 {
		return nil
	}
	curve := &pb.Curve{Unit: unitNames[figure.Scale]}
	for _, point := range figure.Curve {
		curve.X, curve.Membership = append(curve.X, point.X), append(curve.Membership, point.Membership)
	}
	return curve
}

func convertRings(outline [][]fuzzy.LatLon) []*pb.Ring {
	var converted []*pb.Ring
	for _, points := range outline {
		ring := &pb.Ring{}
		for _, point := range points {
			ring.Lat, ring.Lon = append(ring.Lat, point.Lat), append(ring.Lon, point.Lon)
		}
		converted = append(converted, ring)
	}
	return converted
}
