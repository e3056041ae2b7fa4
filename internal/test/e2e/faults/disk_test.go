//go:build unix

package faults_test

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

const diskBytes = 64 << 20

// mountSmallDisk puts b's data directory on a new file system of diskBytes, and returns its mount point. Call it before start.
func (b *testBroker) mountSmallDisk() string {
	mount := b.env.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount).CombinedOutput(); err != nil {
		b.env.Skipf("requires permission to mount a tmpfs: %v: %s", err, out)
	}
	b.env.Cleanup(func() { b.env.requireNoError(exec.Command("umount", mount).Run()) })
	b.dataDirectory = filepath.Join(mount, "data")
	return mount
}

// fillDisk publishes large events of feed until one is rejected because the disk is full.
func (b *testBroker) fillDisk(feed *audit.Feed) {
	b.env.Helper()
	feed.PayloadBytes = 256 << 10
	for feed.GeneratedCount()*feed.PayloadBytes < 2*diskBytes {
		if err := feed.Publish(b.env.ctx, b.client, 1); errors.Is(err, client.ErrLimit) {
			return
		} else if err != nil {
			b.env.Fatal(err)
		}
	}
	b.env.Fatalf("the broker accepted %d bytes on a disk of %d", feed.AcceptedCount()*feed.PayloadBytes, diskBytes)
}

func (b *testBroker) waitForDiskRecovery() {
	b.env.Helper()
	b.env.waitUntil("the disk is writable", func() bool { return b.getStats().GetDiskError() == "" })
}

func TestExternallyFilledDiskRejectsOnlyEventsThatMustBeStored(t *testing.T) {
	env := newEnvironment(t)
	hq, before, during, checker := env.addBroker("hq"), newFeed("before"), newFeed("during"), new(audit.Checker)
	fillerPath := filepath.Join(hq.mountSmallDisk(), "filler")
	hq.start().createDurable()
	hq.publishWithCLI(before, 100)
	if err := os.WriteFile(fillerPath, make([]byte, diskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: error = %v, expected ENOSPC", err)
	}
	hq.fillDisk(during)
	env.startClient(nil, nil, hq.Listen, "pub", reportType, "n=1").expectFailure("disk", "hq", "free some space")
	hq.expectOutput("stats", "cannot be written")

	chat, chatChecker := &audit.Feed{Type: "chat", Source: "chat"}, new(audit.Checker)
	s, err := hq.client.Subscribe(env.ctx, client.Query{Pattern: chat.Type})
	env.requireNoError(err)
	hq.publishWithCLI(chat, 100)
	env.expectExactlyOnce(chatChecker.StartReading(s), chat)

	env.requireNoError(os.Remove(fillerPath))
	hq.waitForDiskRecovery()
	after := newFeed("after")
	hq.publishWithCLI(after, 100)
	hq.kill()
	hq.start().resumeDurable(checker)
	env.expectExactlyOnce(checker, before, during, after)
}

func TestBacklogThatFilledTheDiskDrains(t *testing.T) {
	t.Parallel()
	for _, backlogKind := range []string{"local subscription", "peer"} {
		t.Run(backlogKind, func(t *testing.T) {
			env := newEnvironment(t)
			edge, feed, checker := env.addBroker("edge"), newFeed("large"), new(audit.Checker)
			edge.mountSmallDisk()
			subscriberBroker := edge.start()
			if backlogKind == "peer" {
				subscriberBroker = env.addBroker("hq").start()
				env.waitForMembership(edge, subscriberBroker)
			}
			subscriberBroker.createDurable()
			if subscriberBroker != edge {
				subscriberBroker.terminate()
			}
			edge.fillDisk(feed)
			if feed.AcceptedCount() == 0 {
				t.Fatal("the broker rejected the first event, so there is no backlog")
			}
			edge.kill()
			edge.start()
			if subscriberBroker != edge {
				subscriberBroker.start()
			}
			s, err := subscriberBroker.client.Subscribe(env.ctx, client.Query{Pattern: reportType, Durable: "desk"})
			env.requireNoError(err)
			env.expectExactlyOnce(checker.StartReading(s), feed)

			edge.waitForDiskRecovery()
			after := newFeed("after")
			edge.publishWithCLI(after, 100)
			env.expectExactlyOnce(checker, after)
		})
	}
}

// readFiles returns the contents of every file under directory, by path.
func (env *environment) readFiles(directory string) map[string]string {
	files := map[string]string{}
	env.requireNoError(filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}

func TestCorruptDataDirectoryIsReportedAndNotModified(t *testing.T) {
	env := newEnvironment(t)
	hq, feed, checker := env.startCluster("hq")[0], newFeed("hq"), new(audit.Checker)
	hq.createDurable()
	for range 5 {
		hq.publishWithCLI(feed, 200)
	}
	hq.kill()
	intactDirectory := hq.dataDirectory
	for pattern, corrupt := range map[string]func(path string) error{
		"FORMAT":      os.Remove,
		"*/MANIFEST*": func(path string) error { return os.WriteFile(path, []byte("not a manifest"), 0o600) },
		"*/*.log":     func(path string) error { return os.Truncate(path, 1000) },
		"db":          os.RemoveAll,
	} {
		hq.dataDirectory = filepath.Join(t.TempDir(), "data")
		env.requireNoError(os.CopyFS(hq.dataDirectory, os.DirFS(intactDirectory)))
		paths, err := filepath.Glob(filepath.Join(hq.dataDirectory, pattern))
		if err != nil || len(paths) == 0 {
			t.Fatalf("no file matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			env.requireNoError(corrupt(path))
		}
		before := env.readFiles(hq.dataDirectory)
		hq.startProcess().expectFailure(hq.dataDirectory, "damaged", "move it away")
		if !maps.Equal(before, env.readFiles(hq.dataDirectory)) {
			t.Errorf("with %s corrupted, the broker modified the data directory", pattern)
		}
	}
	hq.dataDirectory = intactDirectory
	hq.start().resumeDurable(checker)
	env.expectExactlyOnce(checker, feed)
}

func TestDataDirectoryIsLockedAgainstSecondBroker(t *testing.T) {
	env := newEnvironment(t)
	hq, feed, checker := env.startCluster("hq")[0], newFeed("hq"), new(audit.Checker)
	hq.createDurable()
	hq.publishWithCLI(feed, 100)
	second := env.addBroker("second")
	second.dataDirectory = hq.dataDirectory
	second.startProcess().expectFailure(hq.dataDirectory, "in use", "a directory of its own")
	hq.publishWithCLI(feed, 100)
	hq.resumeDurable(checker)
	env.expectExactlyOnce(checker, feed)
}
