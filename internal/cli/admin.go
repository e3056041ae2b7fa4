package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// PrintMembers prints the members of the cluster, with the backlog that the connected broker retains for each.
func PrintMembers(ctx context.Context, env *Env, asJSON bool) error {
	response, err := callBroker(ctx, env, pb.FieldcastClient.Members, &pb.MembersRequest{})
	if err != nil {
		return err
	}
	if asJSON {
		return writeProtoJSON(env.Stdout, response.Members...)
	}
	rows := [][]string{{"NAME", "STATE", "ADDRESS", "SITE", "VIA", "LINK", "BACKLOG", "DROPPED"}}
	for _, member := range response.Members {
		state, link := member.State, ""
		if member.Self {
			state += " (asked)"
		}
		if rtt := member.Link.GetRoundTrip().AsDuration(); rtt > 0 {
			link = fmt.Sprintf("%s, %s/s", formatDuration(rtt), formatBytes(uint64(member.Link.BytesPerSecond)))
		}
		rows = append(rows, []string{
			member.Name, state, member.Address, member.Site, member.Via, link,
			formatBacklog(member.Backlog), formatDropCounts(member.Backlog.GetDropped()),
		})
	}
	return writeTable(env.Stdout, rows)
}

// PrintStats prints the counters of the connected broker.
func PrintStats(ctx context.Context, env *Env, asJSON bool) error {
	stats, err := callBroker(ctx, env, pb.FieldcastClient.Stats, &pb.StatsRequest{})
	if err != nil {
		return err
	}
	if asJSON {
		return writeProtoJSON(env.Stdout, stats)
	}
	return writeTable(env.Stdout, [][]string{
		{"broker", fmt.Sprintf("%s, version %s, up %s", stats.Name, stats.Version, formatDuration(stats.Uptime.AsDuration()))},
		{"published", fmt.Sprintf("%d, and %d refused", stats.Published, stats.Refused)},
		{"delivered", fmt.Sprint(stats.Delivered)},
		{"copies sent", fmt.Sprintf("%d (%d relayed, %d retransmitted)", stats.CopiesSent, stats.Relayed, stats.Retransmitted)},
		{"replaced", fmt.Sprint(stats.Replaced)},
		{"dropped", cmp.Or(formatDropCounts(stats.Dropped), "0")},
		{"backlog", formatBacklog(stats.Backlog)},
		{"subscriptions", fmt.Sprintf("%d here, and %d of other brokers", stats.Subscriptions, stats.RemoteSubscriptions)},
		{"summary hits", fmt.Sprintf("%d (%d false)", stats.SummaryHits, stats.SummaryFalseHits)},
		{"keys", fmt.Sprint(stats.Keys)},
		{"memory", formatBytes(stats.MemoryBytes)},
		{"disk", formatBytes(stats.DiskBytes) + formatOptional("; cannot be written: ", stats.DiskError)},
	})
}

// PrintTypes prints the event types that match pattern, with their attributes.
func PrintTypes(ctx context.Context, env *Env, pattern string, asJSON bool) error {
	response, err := callBroker(ctx, env, pb.FieldcastClient.Types, &pb.TypesRequest{Pattern: pattern})
	if err != nil {
		return err
	}
	if len(response.Unreached) > 0 {
		env.logf("note: no response from %s", strings.Join(response.Unreached, ", "))
	}
	if len(response.Types) == 0 {
		env.logf("no matching type is in the catalog or has been published")
	}
	if asJSON {
		return writeProtoJSON(env.Stdout, response.Types...)
	}
	for _, info := range response.Types {
		var sources []string
		if info.InCatalog {
			sources = append(sources, "in the catalog")
		}
		if len(info.Brokers) > 0 {
			sources = append(sources, "published at "+strings.Join(info.Brokers, ", "))
		}
		title := fmt.Sprintf("%s (%s)%s", info.Type, strings.Join(sources, "; "), formatOptional(": ", info.Description))
		if _, err := fmt.Fprintln(env.Stdout, escapeControls(title)); err != nil {
			return err
		}
		rows := [][]string{{"  ATTRIBUTE", "KINDS", "DESCRIPTION"}}
		for _, attribute := range info.Attributes {
			rows = append(rows, []string{"  " + attribute.Name, strings.Join(attribute.Kinds, ", "), attribute.Description})
		}
		if err := writeTable(env.Stdout, rows); err != nil {
			return err
		}
	}
	return nil
}

// PrintSubscriptions prints the subscriptions at the connected broker.
func PrintSubscriptions(ctx context.Context, env *Env, asJSON bool) error {
	response, err := callBroker(ctx, env, pb.FieldcastClient.Subscriptions, &pb.SubscriptionsRequest{})
	if err != nil {
		return err
	}
	if asJSON {
		return writeProtoJSON(env.Stdout, response.Subscriptions...)
	}
	rows := [][]string{{"PATTERN", "DURABLE", "OWNER", "STATE", "DELIVERED", "BACKLOG", "DROPPED", "THRESHOLD", "FILTER"}}
	for _, s := range response.Subscriptions {
		state := "away"
		if s.Connected {
			state = "connected"
		}
		rows = append(rows, []string{
			s.Pattern, s.Durable, s.Owner, state, fmt.Sprint(s.Delivered), formatBacklog(s.Backlog),
			formatDropCounts(s.Backlog.GetDropped()), fmt.Sprint(s.Threshold), truncateText(s.Filter, maxCellWidth),
		})
	}
	return writeTable(env.Stdout, rows)
}

// DeleteDurable deletes the named durable subscription and its backlog.
func DeleteDurable(ctx context.Context, env *Env, name string) error {
	_, err := callBroker(ctx, env, pb.FieldcastClient.DeleteDurable, &pb.DeleteDurableRequest{Name: name})
	if err == nil {
		env.logf("deleted %s", name)
	}
	return err
}

// ForgetBroker makes the connected broker stop retaining events for the named broker, which must not be alive.
func ForgetBroker(ctx context.Context, env *Env, name string) error {
	response, err := callBroker(ctx, env, pb.FieldcastClient.Forget, &pb.ForgetRequest{Name: name})
	if err == nil {
		env.logf("forgot %s, and dropped %s retained for it", name, formatCount(response.Dropped, "event"))
	}
	return err
}

func formatBacklog(backlog *pb.Backlog) string {
	if backlog == nil { // the member is the connected broker itself, or the caller is not authorized to see it
		return ""
	}
	if backlog.Events == 0 {
		return "0"
	}
	return fmt.Sprintf("%d, oldest %s", backlog.Events, formatDuration(backlog.Age.AsDuration()))
}

func formatDropCounts(countByReason map[string]uint64) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(countByReason)) {
		parts = append(parts, fmt.Sprintf("%d %s", countByReason[reason], reason))
	}
	return strings.Join(parts, ", ")
}
