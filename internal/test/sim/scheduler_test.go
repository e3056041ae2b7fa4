package sim

import (
	"math/rand/v2"
	"time"
)

// scheduler is a discrete-event scheduler. It owns the simulated clock and the only source of randomness.
type scheduler struct {
	now    time.Duration
	random *rand.Rand

	tasks     []task // a binary min-heap
	taskCount int    // tasks scheduled so far
}

// task is a function that runs at a simulated time. Tasks with equal times run in the order of scheduling.
type task struct {
	time     time.Duration
	sequence int
	run      func()
}

func (t task) isBefore(other task) bool {
	return t.time < other.time || t.time == other.time && t.sequence < other.sequence
}

// newScheduler starts the clock at one second, so that a zero time can mean "never".
func newScheduler(seed uint64) *scheduler {
	return &scheduler{now: time.Second, random: rand.New(rand.NewPCG(seed, 1))}
}

// schedule runs f after delay.
func (s *scheduler) schedule(delay time.Duration, f func()) {
	s.taskCount++
	added := task{s.now + delay, s.taskCount, f}
	s.tasks = append(s.tasks, added)
	i := len(s.tasks) - 1
	for ; i > 0 && added.isBefore(s.tasks[(i-1)/2]); i = (i - 1) / 2 {
		s.tasks[i] = s.tasks[(i-1)/2]
	}
	s.tasks[i] = added
}

// popTask removes the earliest task. It avoids container/heap, which allocates for each element.
func (s *scheduler) popTask() task {
	count := len(s.tasks) - 1
	earliest, last := s.tasks[0], s.tasks[count]
	i := 0
	for child := 1; child < count; child = 2*i + 1 {
		if child+1 < count && s.tasks[child+1].isBefore(s.tasks[child]) {
			child++
		}
		if !s.tasks[child].isBefore(last) {
			break
		}
		s.tasks[i], i = s.tasks[child], child
	}
	s.tasks[i] = last
	s.tasks = s.tasks[:count]
	return earliest
}

// scheduleRepeating runs f at random intervals of up to maxInterval, until f returns false.
func (s *scheduler) scheduleRepeating(maxInterval time.Duration, f func() bool) {
	s.schedule(s.randomDuration(maxInterval), func() {
		if f() {
			s.scheduleRepeating(maxInterval, f)
		}
	})
}

// runFor advances the clock by duration, and runs the tasks that become due.
func (s *scheduler) runFor(duration time.Duration) {
	end := s.now + duration
	for len(s.tasks) > 0 && s.tasks[0].time <= end {
		next := s.popTask()
		s.now = next.time
		next.run()
	}
	s.now = end
}

// randomDuration returns a uniformly distributed duration from 1 ns to limit.
func (s *scheduler) randomDuration(limit time.Duration) time.Duration {
	return 1 + time.Duration(s.random.Int64N(int64(limit)))
}

// randomBool returns true with the given probability.
func (s *scheduler) randomBool(probability float64) bool { return s.random.Float64() < probability }

// pickRandom returns one of choices, each with equal probability.
func (s *scheduler) pickRandom[T any](choices ...T) T { return choices[s.random.IntN(len(choices))] }

// timer runs a callback no later than every deadline that it is given. It cannot be canceled
// or postponed, so the callback must check what is due, and pass its next deadline to fireBy.
type timer struct {
	scheduler *scheduler
	callback  func()
	deadline  time.Duration // 0 if none is pending
}

// fireBy makes the timer fire at deadline, unless it will fire earlier.
func (t *timer) fireBy(deadline time.Duration) {
	deadline = max(deadline, t.scheduler.now)
	if t.deadline != 0 && t.deadline <= deadline {
		return
	}
	t.deadline = deadline
	t.scheduler.schedule(deadline-t.scheduler.now, func() {
		if t.deadline == deadline {
			t.deadline = 0
			t.callback()
		}
	})
}
