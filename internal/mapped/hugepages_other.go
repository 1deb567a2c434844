//go:build unix && !linux

package mapped

func preferHugePages([]byte) {}
