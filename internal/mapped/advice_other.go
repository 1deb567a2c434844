//go:build !linux

package mapped

func preferHugePages([]byte) {}
func populate([]byte)        {}
func release([]byte)         {}
