package image

import (
	"io/fs"
	"os"

	"github.com/unspool/unspool/internal/debuginfo"
	"github.com/unspool/unspool/internal/format/elffile"
)

// FromObject reads an object that a JIT has loaded, and takes data over. The Image's
// addresses are those of the process. It has names and TableRules, but no Bytes.
func FromObject(name string, data []byte) (*Image, error) {
	file, err := elffile.New(name, data)
	if err != nil {
		return nil, err
	}
	file.Link()
	return newImage(file, debuginfo.Search{Files: noFiles{}}, 0), nil
}

type noFiles struct{}

func (noFiles) Open(string) (*os.File, error) { return nil, fs.ErrNotExist }

// Variable returns the address of the variable with a linker's name, by the
// binary's own symbols.
func (im *Image) Variable(name string) (Addr, bool) {
	known, asked := im.variables.Load(name)
	if !asked {
		var addr uint64
		im.guard(func() { addr, _ = im.file.Variable(name) })
		known, _ = im.variables.LoadOrStore(name, Addr(addr))
	}
	addr, _ := known.(Addr)
	return addr, addr != 0
}
