package mapped

import "golang.org/x/sys/unix"

// preferHugePages spares the writer of a large buffer most of its page faults.
func preferHugePages(buffer []byte) { _ = unix.Madvise(buffer, unix.MADV_HUGEPAGE) }

func populate(pages []byte) { _ = unix.Madvise(pages, unix.MADV_POPULATE_READ) }
func release(pages []byte)  { _ = unix.Madvise(pages, unix.MADV_DONTNEED) }
