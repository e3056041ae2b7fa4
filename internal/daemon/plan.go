package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/base/strictyaml"
)

// Plan describes the bundles of a whole cluster, for `broker certs apply`.
type Plan struct {
	// File is the path of a YAML file that lists identities as a rights file does,
	// each with the optional keys hosts, browser and tak.
	File string
	// OutputDir gets one subdirectory per identity.
	OutputDir string
	// Expires is the expiry time of new certificates.
	Expires time.Time
	// OwnerID is the user and group ID that will own new bundles, or -1 to leave the owner unchanged.
	OwnerID int
}

// ApplyPlan creates a CA in caDir if there is none, and issues each bundle of plan
// that does not exist yet. It is idempotent, and prints its progress to w.
func ApplyPlan(w io.Writer, caDir string, plan Plan) error {
	requests, err := plan.readRequests()
	if err != nil {
		return fmt.Errorf("reading %s: %w", plan.File, err)
	}
	if entries, _ := os.ReadDir(caDir); len(entries) == 0 {
		for _, request := range requests {
			if hasBundle(request.OutputDir) {
				return fmt.Errorf("%s contains a bundle but %s contains no CA; pass the directory of the CA that issued it, or remove the old bundles", request.OutputDir, caDir)
			}
		}
		if err := InitCA(w, caDir); err != nil {
			return err
		}
	}
	for _, request := range requests {
		if hasBundle(request.OutputDir) {
			_, _ = fmt.Fprintf(w, "Kept the bundle in %s unchanged.\n", request.OutputDir)
			continue
		}
		if err := IssueBundle(w, caDir, request); err != nil {
			return err
		}
		if plan.OwnerID >= 0 {
			if err := chownTree(request.OutputDir, plan.OwnerID); err != nil {
				return err
			}
		}
	}
	return nil
}

// readRequests parses and validates p.File, and returns its requests sorted by name.
func (p Plan) readRequests() ([]BundleRequest, error) {
	data, err := os.ReadFile(p.File)
	if err != nil {
		return nil, err
	}
	var file struct {
		Identities map[string]struct {
			pki.Rights `yaml:",inline"`
			Hosts      []string `yaml:"hosts"`
			Browser    bool     `yaml:"browser"`
			TAKAddr    string   `yaml:"tak"`
		} `yaml:"identities"`
	}
	if err := strictyaml.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if len(file.Identities) == 0 {
		return nil, errors.New("the file lists no identities; see `broker certs apply --help`")
	}
	var requests []BundleRequest
	for _, name := range slices.Sorted(maps.Keys(file.Identities)) {
		entry := file.Identities[name]
		request := BundleRequest{
			Name: name, Rights: entry.Rights, Hosts: entry.Hosts, Expires: p.Expires,
			Browser: entry.Browser,
			TAKAddr: entry.TAKAddr,
		}
		if request.OutputDir, err = JoinBundlePath(p.OutputDir, name); err != nil {
			return nil, err
		}
		if err := request.validate(); err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	return requests, nil
}

// JoinBundlePath returns parentDir/identityName, or an error if identityName is not a single path element.
func JoinBundlePath(parentDir, identityName string) (string, error) {
	if !filepath.IsLocal(identityName) || filepath.Base(identityName) != identityName || identityName == "." {
		return "", fmt.Errorf("%q is not a valid directory name; issue its bundle with `broker certs issue --out`", identityName)
	}
	return filepath.Join(parentDir, identityName), nil
}

// chownTree sets the user and group of dir and of everything in it to ownerID.
func chownTree(dir string, ownerID int) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, ownerID, ownerID)
	})
}
