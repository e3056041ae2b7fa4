// Package examples holds the example files that the programs embed.
package examples

import _ "embed" // for Catalog

// Catalog is catalog.yaml, which the demo uses.
//
//go:embed catalog.yaml
var Catalog []byte
