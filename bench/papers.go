package main

import (
	"fmt"
	"io"
	"os"
)

// section reproduces one paper's experiments.
type section struct {
	name  string
	title string
	// run writes Markdown to w, and plots to outputDirectory unless that is "".
	run func(e *runEnv, w io.Writer, outputDirectory string) error
}

var sections []section

// registerSection adds s to the `papers` command. Call it from an init function.
func registerSection(s section) { sections = append(sections, s) }

type papersCommand struct {
	Out   string   `help:"Directory to write the plots to." type:"existingdir" placeholder:"DIR"`
	Names []string `arg:"" optional:"" help:"Sections to run."`
}

// Run prints the selected sections as Markdown.
func (c *papersCommand) Run(s settings) error {
	selected, err := selectByName(sections, func(s section) string { return s.name }, c.Names)
	if err != nil {
		return err
	}
	for _, current := range selected {
		fmt.Printf("## %s\n\n", current.title)
		if err := s.runInNewEnv(func(e *runEnv) error { return current.run(e, os.Stdout, c.Out) }); err != nil {
			return fmt.Errorf("%s: %w", current.name, err)
		}
		fmt.Println()
	}
	return nil
}
