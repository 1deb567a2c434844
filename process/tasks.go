package process

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// addTasks names the goroutine on each thread that has been walked, and walks the others.
func (c *collector) addTasks(memory unwind.Memory) {
	schedulers := c.code.Runtimes.Schedulers()
	if len(schedulers) == 0 {
		return
	}
	type place struct {
		sp   uint64
		walk int
	}
	var places []place
	for i, w := range c.walks {
		for _, f := range w.frames {
			places = append(places, place{f.sp, i})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.sp, b.sp) })

	// A plug-in has a copy of the runtime's code, but uses the program's data.
	var failure error
	found := false
	for _, runtime := range schedulers {
		tasks, err := runtime.Tasks(memory)
		failure, found = cmp.Or(failure, err), found || len(tasks) > 0
		for i := range tasks {
			task := &tasks[i]
			at, _ := slices.BinarySearchFunc(places, task.StackStart+1, func(p place, sp uint64) int { return cmp.Compare(p.sp, sp) })
			if at < len(places) && places[at].sp <= task.StackEnd {
				t := &c.walks[places[at].walk].thread
				t.Goroutine, t.State = task.ID, task.State
			} else {
				c.walks = append(c.walks, c.walkParked(task))
			}
		}
	}
	if !found && failure != nil {
		c.problems = append(c.problems, failure)
	}
}

func (c *collector) walkParked(task *vm.Task) walk {
	t := Thread{Name: fmt.Sprint("goroutine ", task.ID), Goroutine: task.ID, State: task.State}
	if task.Parked.PC == 0 {
		t.Stop = unwind.StackSwitch
		return walk{thread: t}
	}
	return c.walk(t, &task.Parked)
}
