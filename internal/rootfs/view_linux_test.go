package rootfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/unspool/unspool/internal/testprog"
)

func TestALookupStaysInsideItsRoot(t *testing.T) {
	d := testprog.NewDir(t)
	d.Run(`mkdir root; echo -n inside >root/file; echo -n outside >file; echo >only-outside; mkfifo root/fifo
		ln -s /file root/absolute; ln -s ../../file root/climbing; ln -s "$PWD/only-outside" root/escaping`)
	root, err := os.Open(d.File("root"))
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	view := View{root}

	for _, path := range []string{"/file", "file", "../file", "/absolute", "climbing"} {
		f, err := view.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if text, _ := io.ReadAll(f); string(text) != "inside" || f.Close() != nil {
			t.Errorf("%s holds %q", path, text)
		}
	}
	for path, want := range map[string]error{"escaping": fs.ErrNotExist, "../only-outside": fs.ErrNotExist, "fifo": ErrNotRegular, "/": ErrNotRegular} {
		if _, err := view.Open(path); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", path, err, want)
		}
	}
	if _, err := (Host{}).Open(os.DevNull); !errors.Is(err, ErrNotRegular) {
		t.Errorf("a device gives %v", err)
	}
}
