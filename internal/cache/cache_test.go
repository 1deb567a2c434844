//go:build linux

package cache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func put(d Dir, name string) error {
	return d.Put(name, func(w io.Writer) error {
		_, err := w.Write(make([]byte, 100))
		return err
	})
}

func TestTheLeastRecentlyUsedEntryGoesFirst(t *testing.T) {
	d := Dir{filepath.Join(t.TempDir(), "new", "cache"), 250}
	for _, name := range []string{"first", "second"} {
		if err := put(d, name); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(20 * time.Millisecond) // file times are coarse
	if err := os.WriteFile(filepath.Join(d.Path, "not-ours"), make([]byte, 1000), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Read("first"); err != nil || put(d, "third") != nil {
		t.Fatal(err)
	}
	for name, kept := range map[string]bool{"first" + suffix: true, "second" + suffix: false, "third" + suffix: true, "not-ours": true} {
		if _, err := os.Stat(filepath.Join(d.Path, name)); (err == nil) != kept {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	d := Dir{t.TempDir(), DefaultLimit}
	err := d.Put("entry", func(io.Writer) error { return io.ErrShortWrite })
	if left, _ := os.ReadDir(d.Path); !errors.Is(err, io.ErrShortWrite) || len(left) != 0 {
		t.Errorf("got %v and %v", err, left)
	}
}

func TestADirectoryThatOthersCanFillIsNotUsed(t *testing.T) {
	d := Dir{t.TempDir(), DefaultLimit}
	if err := errors.Join(put(d, "entry"), os.Chmod(d.Path, 0o777)); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Read("entry"); err == nil || put(d, "entry") == nil {
		t.Error("the directory was used")
	}
}
