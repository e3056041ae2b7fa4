package main

import (
	"context"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // for --zone on hosts without the database, such as the container image

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

type pubCommand struct {
	Type string   `arg:"" help:"The event type, such as track.air."`
	Args []string `arg:"" optional:"" name:"file|name=value" help:"A file, or - for standard input, and attributes to add to every event."`

	DryRun bool    `help:"Show the attributes and kinds that would be sent, and send nothing. The broker's catalog applies if --server is set."`
	JSON   bool    `help:"With --dry-run, print each event."`
	Replay float64 `help:"Send the records at the intervals of their times, SPEED times faster than real time." placeholder:"SPEED"`

	Key         string        `group:"Events" help:"The attribute whose value is the event's key, such as a vessel ID." placeholder:"ATTRIBUTE"`
	Time        []string      `group:"Events" help:"The attribute with the time of observation. Repeat it to join a date and a time." placeholder:"ATTRIBUTE" sep:"none"`
	Priority    string        `group:"Events" help:"routine, priority, immediate or flash." placeholder:"P"`
	TTL         time.Duration `group:"Events" help:"The time to live, after which an event is no longer delivered, such as 90s." placeholder:"DURATION"`
	To          []string      `group:"Events" help:"Deliver only to these addressees." placeholder:"NAME"`
	Payload     string        `group:"Events" help:"Text to send as the payload." placeholder:"TEXT" xor:"payload"`
	PayloadFile string        `group:"Events" help:"A file to send as the payload." placeholder:"FILE" xor:"payload"`
	Delete      bool          `group:"Events" help:"Remove the key from the current state."`
	KeepType    bool          `group:"Events" help:"Let recorded and Cursor-on-Target events keep their own types."`

	Format     string   `group:"Files" help:"csv, tsv, json, geojson or cot. By default it is detected from the extension or the first byte."`
	Encoding   string   `group:"Files" help:"The character encoding, such as windows-1252 (default: UTF-8, or as the byte order mark indicates)." placeholder:"NAME"`
	Kind       []string `group:"Files" help:"Parse an attribute as number, integer, text, boolean or time. May be repeated." placeholder:"NAME=KIND" sep:"none"`
	TimeFormat string   `group:"Files" help:"The format of times: unix, unix-ms or a pattern such as '%d.%m.%y %H:%M'." placeholder:"FORMAT"`
	Zone       string   `group:"Files" help:"The time zone for times that specify none, such as Europe/Paris (default UTC)." placeholder:"NAME"`
	Records    string   `group:"Files" help:"The member of a JSON object whose array contains the records, such as data.stations." placeholder:"NAME"`

	Missing      cellList `group:"CSV" help:"Cell values that mean no value." placeholder:"M,..."`
	Columns      []string `group:"CSV" help:"Name the columns of a file that has no header." placeholder:"NAME"`
	Header       uint16   `group:"CSV" help:"The line that has the column names." placeholder:"LINE"`
	HeaderRows   uint8    `group:"CSV" help:"The number of header rows. The first has the column names." placeholder:"N"`
	Delimiter    string   `group:"CSV" help:"One character, or tab. By default it is detected." placeholder:"CHAR"`
	DecimalComma bool     `group:"CSV" help:"Numbers are written like 1.234,5." xor:"decimal"`
	DecimalPoint bool     `group:"CSV" help:"Numbers are written like 1,234.5." xor:"decimal"`
	Ragged       bool     `group:"CSV" help:"Accept rows whose trailing cells are missing."`
}

// cellList is a comma-separated flag value. Unlike with a []string flag, it may start with a hyphen, as -9999 does.
type cellList []string

// Decode implements kong.MapperValue.
func (c *cellList) Decode(ctx *kong.DecodeContext) error {
	var list string
	err := ctx.Scan.PopValueInto("list", &list)
	*c = append(*c, kong.SplitEscaped(list, ',')...)
	return err
}

func (*pubCommand) Help() string {
	return `Reads CSV, JSON, GeoJSON, Cursor-on-Target and the output of 'sub --json', gzipped or not. A bad record is reported with its line and the rest are published. The exit code is 0 only if the broker accepted every event.

Examples:

	client pub track.air lat=47.5 lon=8.6 callsign=REGA1 --key callsign --ttl 2m
	client pub track.sea ships.csv --dry-run
	client pub track.sea ships.csv --key MMSI --time BaseDateTime --replay 60
	tail -f feed.jsonl | client pub track.air - site=north`
}

func (c *pubCommand) Run(ctx context.Context, env *cli.Env) error {
	options, err := c.buildOptions()
	if err != nil {
		return err
	}
	pub := cli.Pub{
		Args: c.Args, Options: options, Priority: c.Priority, TTL: c.TTL, To: c.To, Payload: c.Payload, PayloadPath: c.PayloadFile,
		Delete: c.Delete, ReplaySpeed: c.Replay, DryRun: c.DryRun, JSON: c.JSON,
	}
	return pub.Run(ctx, env)
}

func (c *pubCommand) buildOptions() (options ingest.Options, err error) {
	options = ingest.Options{
		Type: c.Type, KeepType: c.KeepType, Format: strings.ToLower(c.Format), Encoding: c.Encoding, RecordsPath: c.Records,
		KeyAttribute: c.Key, TimeAttributes: c.Time, TimeFormat: c.TimeFormat, Kinds: map[string]event.Kind{},
		Table: ingest.TableOptions{HeaderLine: int(c.Header), HeaderRows: int(c.HeaderRows), Columns: c.Columns, Missing: c.Missing, AllowShortRows: c.Ragged},
	}
	if c.DecimalComma {
		options.Table.DecimalSeparator = ','
	} else if c.DecimalPoint {
		options.Table.DecimalSeparator = '.'
	}
	switch {
	case c.Delimiter == "tab" || c.Delimiter == `\t`:
		options.Table.Delimiter = '\t'
	case len(c.Delimiter) == 1:
		options.Table.Delimiter = c.Delimiter[0]
	case c.Delimiter != "":
		return options, fmt.Errorf("--delimiter %q is not one ASCII character; use one character, or the word tab", c.Delimiter)
	}
	for _, declaration := range c.Kind {
		name, kindName, ok := strings.CutLast(declaration, "=")
		if !ok || name == "" {
			return options, fmt.Errorf("--kind %q is not NAME=KIND; write it like --kind MMSI=text", declaration)
		}
		kind, err := cli.ParseKind(kindName)
		if err != nil {
			return options, err
		}
		options.Kinds[event.Fold(name)] = kind
	}
	options.Zone, err = time.LoadLocation(c.Zone)
	if err != nil {
		return options, fmt.Errorf("--zone: %w; use a name such as Europe/Paris", err)
	}
	return options, nil
}
