// Package debuginfod fetches debug files by build id from the servers that
// DEBUGINFOD_URLS names, into a cache.
package debuginfod

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/unspool/unspool/internal/cache"
)

const (
	// defaultTimeout is the one that elfutils documents for DEBUGINFOD_TIMEOUT.
	defaultTimeout = 90 * time.Second
	defaultMaxSize = 16 << 30
)

// A Client asks its servers in order. It is safe for concurrent use.
type Client struct {
	servers []string
	timeout time.Duration // the longest wait for the next byte
	maxSize int64
	cache   cache.Dir
	// unreachable holds servers that failed, so that each costs one timeout.
	unreachable sync.Map
}

// FromEnvironment returns the client that the DEBUGINFOD variables describe, or
// nil if they name no server.
func FromEnvironment(dir cache.Dir) *Client {
	c := &Client{servers: strings.Fields(os.Getenv("DEBUGINFOD_URLS")), timeout: defaultTimeout, maxSize: defaultMaxSize, cache: dir}
	if len(c.servers) == 0 {
		return nil
	}
	if seconds, err := strconv.Atoi(os.Getenv("DEBUGINFOD_TIMEOUT")); err == nil && seconds > 0 {
		c.timeout = time.Duration(seconds) * time.Second
	}
	if size, err := strconv.ParseInt(os.Getenv("DEBUGINFOD_MAXSIZE"), 10, 64); err == nil && size > 0 {
		c.maxSize = size
	}
	return c
}

func entryName(buildID string) string { return "debuginfod-" + hex.EncodeToString([]byte(buildID)) }

// Cached opens a debug file that was fetched before.
func (c *Client) Cached(buildID string) (*os.File, error) { return c.cache.Get(entryName(buildID)) }

// Fetch downloads a debug file. The error is fs.ErrNotExist if no server has
// it. The caller must check that the file is the right one.
func (c *Client) Fetch(ctx context.Context, buildID string) (*os.File, error) {
	failure := fs.ErrNotExist
	for _, server := range c.servers {
		if _, skip := c.unreachable.Load(server); skip || !strings.Contains(server, "://") {
			continue // the list can also hold settings, such as "ima:enforcing"
		}
		err := c.download(ctx, server, buildID)
		if err == nil {
			return c.Cached(buildID)
		}
		if !errors.Is(err, errNotFound) {
			failure = fmt.Errorf("debuginfod: %w", err)
		}
	}
	return nil, failure
}

var errNotFound = errors.New("not found")

func (c *Client) download(ctx context.Context, server, buildID string) error {
	address, err := url.JoinPath(server, "buildid", hex.EncodeToString([]byte(buildID)), "debuginfo")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("no data for %v", c.timeout)) })
	defer stalled.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		c.unreachable.Store(server, true)
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return errNotFound
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s", request.URL.Redacted(), response.Status)
	}
	return c.cache.Put(entryName(buildID), func(w io.Writer) error {
		body := watchedReader{http.MaxBytesReader(nil, response.Body, c.maxSize), stalled, c.timeout}
		if _, err := io.Copy(w, body); err != nil {
			return fmt.Errorf("%s: %w", request.URL.Redacted(), err)
		}
		return nil
	})
}

// A watchedReader restarts a timer whenever it is read.
type watchedReader struct {
	io.Reader
	timer   *time.Timer
	timeout time.Duration
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.timeout)
	return r.Reader.Read(p)
}
