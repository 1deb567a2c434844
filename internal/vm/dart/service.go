package dart

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"
)

// A service is a client of the VM service of a command that unspool has started.
type service struct {
	ctx context.Context
	// infoPath is where the VM writes its address, which holds the auth code.
	infoPath string
	client   http.Client
}

func newService(ctx context.Context, infoPath string) *service {
	// A new Transport uses no proxy.
	return &service{ctx, infoPath, http.Client{
		Transport: new(http.Transport), Timeout: 30 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (s *service) address() (*url.URL, error) {
	var info struct{ URI string }
	text, err := os.ReadFile(s.infoPath)
	if err != nil || json.Unmarshal(text, &info) != nil {
		return nil, errors.New("it did not start")
	}
	address, err := url.Parse(info.URI)
	if err != nil || address.Scheme != "http" || address.Hostname() != loopback {
		return nil, errors.New("it is not on " + loopback)
	}
	return address, nil
}

// call leaves the address out of its errors.
func (s *service) call(method string, params url.Values, result any) error {
	const longest = 256 << 20
	address, err := s.address()
	if err != nil {
		return err
	}
	address = address.JoinPath(method)
	address.RawQuery = params.Encode()
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return errors.New("its address is malformed")
	}
	response, err := s.client.Do(request)
	if err != nil {
		return errors.New("it did not answer")
	}
	defer response.Body.Close()
	answer := struct {
		Result any
		Error  *struct{ Message string }
	}{Result: result}
	if json.NewDecoder(io.LimitReader(response.Body, longest)).Decode(&answer) != nil {
		return fmt.Errorf("its answer to %s was not understood", method)
	}
	if answer.Error != nil {
		return fmt.Errorf("it refused %s: %.100q", method, answer.Error.Message)
	}
	return nil
}

// An object is any of the service's, with the fields that are of use here.
type object struct {
	Type, ID, Name string
	VMName         string `json:"_vmName"`

	Owner, Library, Function *object

	// These are of code. An interval is its first and last offset, a zero for the code's
	// own function, and indices into Inlined, outermost first.
	Optimized bool       `json:"_optimized"`
	End       string     `json:"_endAddress"`
	Inlined   []object   `json:"_inlinedFunctions"`
	Intervals [][]uint64 `json:"_inlinedIntervals"`
}

// An isolate stands for its group, which shares code.
type isolate struct {
	ID    string
	Group string `json:"isolateGroupId"`
}

func (s *service) isolates() ([]isolate, error) {
	var vm struct{ Isolates []isolate }
	err := s.call("getVM", nil, &vm)
	return vm.Isolates, err
}

// codeClass returns the id of the class of compiled code.
func (s *service) codeClass(of isolate) (string, error) {
	var list struct{ Classes []object }
	if err := s.call("getClassList", url.Values{"isolateId": {of.ID}}, &list); err != nil {
		return "", err
	}
	for _, class := range list.Classes {
		if class.Name == "Code" && (class.Library == nil || class.Library.Type != "@Library") {
			return class.ID, nil
		}
	}
	return "", errors.New("it lists no code")
}

// instances stops the group while the VM goes through its heap.
func (s *service) instances(of isolate, class string) ([]object, error) {
	var set struct{ Instances []object }
	err := s.call("getInstances", url.Values{"isolateId": {of.ID}, "objectId": {class}, "limit": {"200000"}}, &set)
	return set.Instances, err
}

func (s *service) object(of isolate, id string) (o object, err error) {
	err = s.call("getObject", url.Values{"isolateId": {of.ID}, "objectId": {id}}, &o)
	return o, err
}
