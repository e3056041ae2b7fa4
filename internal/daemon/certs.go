package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/gateway/tak"
)

// takPackageFile is the file in a bundle that a TAK client imports.
const takPackageFile = "tak.zip"

// InitCA creates a certificate authority in caDir and prints instructions to w.
func InitCA(w io.Writer, caDir string) error {
	if _, err := pki.InitCA(caDir); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "Created a certificate authority and a gossip key in %s. Keep that directory off the brokers, and back it up.\n", caDir)
	return err
}

// BundleRequest describes a bundle to issue.
type BundleRequest struct {
	pki.Request
	// OutputDir is the directory to write the bundle to.
	OutputDir string
	// Browser adds a PKCS #12 file for a browser to import.
	Browser bool
	// TAKAddr, if set, adds a package that configures a TAK client to connect to the gateway at that address.
	TAKAddr string
	// Replace allows overwriting a bundle in OutputDir.
	Replace bool
}

// IssueBundle writes a bundle signed by the CA in caDir, and prints a summary to w.
func IssueBundle(w io.Writer, caDir string, request BundleRequest) error {
	if err := request.validate(); err != nil {
		return err
	}
	if hasBundle(request.OutputDir) && !request.Replace {
		return fmt.Errorf("%s already contains a bundle; pass --replace to renew it, or choose another --out", request.OutputDir)
	}
	ca, err := pki.OpenCA(caDir)
	if err != nil {
		return err
	}
	request.RSA = request.RSA || request.TAKAddr != ""
	bundle, err := ca.Issue(request.Request)
	if err != nil {
		return err
	}
	if err := bundle.Write(request.OutputDir); err != nil {
		return err
	}
	summary := fmt.Sprintf("Wrote the bundle of %s (%s) to %s. It expires on %s.\n",
		request.Name, cmp.Or(request.Rights.Role, pki.RoleClient), request.OutputDir, bundle.Certificate.NotAfter.Format(time.DateOnly))
	if request.Browser {
		if err := bundle.WriteBrowserFiles(request.OutputDir); err != nil {
			return err
		}
		summary += fmt.Sprintf("In a browser, import %s with the password in %s, and trust %s.\n", pki.BrowserFile, pki.PasswordFile, pki.CAFile)
	}
	if request.TAKAddr != "" {
		if err := writeTAKPackage(bundle, request.OutputDir, request.TAKAddr); err != nil {
			return err
		}
		summary += fmt.Sprintf("In a TAK client, import %s. It contains the private key, so keep it secret.\n", takPackageFile)
	}
	_, err = io.WriteString(w, summary)
	return err
}

func (r *BundleRequest) validate() error {
	rights := r.Rights
	if cmp.Or(rights.Role, pki.RoleClient) == pki.RoleClient && len(rights.Publish) == 0 && len(rights.Subscribe) == 0 {
		return fmt.Errorf("%q would have no rights; give it patterns to publish or subscribe to ('>' matches every type), or another role", r.Name)
	}
	if err := auth.ValidateRights(rights); err != nil {
		return fmt.Errorf("the rights of %q: %w", r.Name, err)
	}
	if r.TAKAddr != "" {
		return tak.ValidateServerAddress(r.TAKAddr)
	}
	return nil
}

func hasBundle(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, pki.KeyFile))
	return err == nil
}

func writeTAKPackage(bundle *pki.Bundle, dir, gatewayAddr string) error {
	archive, err := tak.BuildImportPackage(bundle, gatewayAddr)
	if err != nil {
		return err
	}
	return pki.WriteFile(filepath.Join(dir, takPackageFile), archive)
}

// RevokeCertificates revokes the certificates that have the common name or serial
// number nameOrSerial, and sends the new CRL to the HTTP servers at brokerAddrs.
// One broker is enough, because brokers forward the CRL to their peers.
func RevokeCertificates(ctx context.Context, w io.Writer, caDir, nameOrSerial string, brokerAddrs []string) error {
	ca, err := pki.OpenCA(caDir)
	if err != nil {
		return err
	}
	if _, err := ca.Revoke(nameOrSerial); err != nil {
		return err
	}
	_, _ = fmt.Fprintf(w, "Revoked %s in %s.\n", nameOrSerial, filepath.Join(caDir, pki.CRLFile))
	if len(brokerAddrs) == 0 {
		_, err := fmt.Fprintln(w, "No broker has the new list yet: run this again with --broker, or copy that file into one broker's bundle and send it SIGHUP.")
		return err
	}
	return distributeCRL(ctx, w, ca, brokerAddrs)
}

// distributeCRL merges the CRL of each broker at brokerAddrs into that of ca, and posts
// the result to them. A failed request is reported but does not stop the others.
func distributeCRL(ctx context.Context, w io.Writer, ca *pki.CA, brokerAddrs []string) error {
	tlsConfig, err := ca.NewOperatorTLSConfig()
	if err != nil {
		return err
	}
	var requestErrs error
	sendCRLRequest := func(method, address string, body []byte) (response []byte, ok bool) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		response, err := sendRequest(ctx, tlsConfig, method, address, crlPath, body)
		if err != nil {
			requestErrs = errors.Join(requestErrs, fmt.Errorf("%w; run this again with the HTTP address of a reachable broker", err))
		}
		return response, err == nil
	}
	var mergedCRL []byte
	var reachableAddrs []string
	for _, address := range brokerAddrs {
		if brokerCRL, ok := sendCRLRequest(http.MethodGet, address, nil); ok {
			if mergedCRL, err = ca.MergeCRL(brokerCRL); err != nil {
				return fmt.Errorf("merging the revocation list of %s: %w", address, err)
			}
			reachableAddrs = append(reachableAddrs, address)
		}
	}
	for _, address := range reachableAddrs {
		if response, ok := sendCRLRequest(http.MethodPost, address, mergedCRL); ok {
			_, _ = fmt.Fprintf(w, "%s: %.1024q\n", address, strings.TrimSpace(string(response)))
		}
	}
	return requestErrs
}

// PrintCertificates prints to w a table of the certificates that the CA in caDir has issued.
func PrintCertificates(w io.Writer, caDir string) error {
	ca, err := pki.OpenCA(caDir)
	if err != nil {
		return err
	}
	certs, err := ca.ListCertificates()
	if err != nil {
		return err
	}
	slices.SortFunc(certs, func(a, b pki.IssuedCertificate) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Expires.Compare(b.Expires))
	})
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tROLE\tSTATE\tUNTIL\tSERIAL\tPUBLISH\tSUBSCRIBE\tFILTER")
	for _, cert := range certs {
		state := "valid"
		if cert.IsRevoked {
			state = "revoked"
		} else if time.Now().After(cert.Expires) {
			state = "expired"
		}
		rights := cert.Rights
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%x\t%s\t%s\t%.60s\n", cert.Name, rights.Role, state, cert.Expires.Format(time.DateOnly), cert.Serial,
			strings.Join(rights.Publish, ","), strings.Join(rights.Subscribe, ","), strings.Join(strings.Fields(rights.Filter), " "))
	}
	return table.Flush()
}
