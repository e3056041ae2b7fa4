package driver

import (
	"sync"
	"time"

	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
)

// maxDroppedBytes bounds the dropped packets that wait for the writer. They have left the link's queue, so its
// limit does not count them, and they accumulate while the writer waits for a blocked Handler.HandlePackets.
const maxDroppedBytes = 16 << 20

// peer runs the link to one broker. Its writer goroutine sends frames and calls the Handler, except for received
// packets; it runs only while the link is active. Each connection also has a reader goroutine.
type peer struct {
	driver     *Driver
	name       string
	wakeWriter chan struct{}
	outageLog  outageLog // used only by the writer

	mu              sync.Mutex
	link            *link.Link
	connections     map[link.ConnID]*connection // those for which the link has not emitted EventClose
	writerTasks     []writerTask
	droppedBytes    int // total Size of the packets in writerTasks
	isWriterRunning bool
	timer           *time.Timer
	timerDeadline   monotonic.Time // 0 if the timer is not set
}

// writerTask is an event that the writer goroutine handles, because it blocks or calls the Handler.
type writerTask struct {
	link.Event
	connection *connection // nil if the event has no Conn
}

func newPeer(d *Driver, name string) *peer {
	return &peer{
		driver:      d,
		name:        name,
		wakeWriter:  make(chan struct{}, 1),
		link:        d.endpoint.NewLink(name),
		connections: map[link.ConnID]*connection{},
	}
}

// update calls change with p.mu held, and then schedules whatever work the link has as a result.
// Every call that changes p.link goes through update.
func (p *peer) update(change func(now monotonic.Time)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.driver.config.Now()
	change(now)

	for _, event := range p.link.PollState(nil, now) {
		p.dispatchEvent(event)
	}
	p.setTimer(now, p.link.Deadline(now))
	hasWork := len(p.writerTasks) > 0 || p.link.CanSend(now)
	if hasWork && !p.isWriterRunning {
		p.isWriterRunning = true
		p.driver.goroutines.Go(p.runWriter)
	}
	if hasWork || p.isInactive() {
		select {
		case p.wakeWriter <- struct{}{}:
		default:
		}
	}
}

// isInactive reports whether the writer may exit once it has no tasks. p.mu must be held.
func (p *peer) isInactive() bool {
	state := p.link.State()
	return state == link.StateIdle || state == link.StateClosed
}

// dispatchEvent does the part of event that cannot block, and queues the rest for the writer. p.mu must be held.
func (p *peer) dispatchEvent(event link.Event) {
	c := p.connections[event.Conn]
	switch event.Kind {
	case link.EventDial:
		c = p.addConnection(event.Conn)
		address := event.Address
		p.driver.goroutines.Go(func() { p.runDialer(c, address) })
		return
	case link.EventClose:
		c.cancel(event.Err) // here, because the writer may be blocked in Send on this connection
		delete(p.connections, event.Conn)
	case link.EventDropped:
		p.droppedBytes += event.Packet.Size
	default:
	}
	p.writerTasks = append(p.writerTasks, writerTask{event, c})
}

// setTimer ensures that the link is polled no later than deadline. A timer that is set for an earlier time
// is left alone, because the deadline moves with every frame and an early poll is harmless. p.mu must be held.
func (p *peer) setTimer(now, deadline monotonic.Time) {
	if p.timer != nil && p.isInactive() {
		p.timer.Stop()
		p.timerDeadline = 0
	}
	if deadline == 0 || p.timerDeadline != 0 && p.timerDeadline <= deadline {
		return
	}
	p.timerDeadline = deadline
	if p.timer == nil {
		p.timer = time.AfterFunc(deadline-now, p.handleTimer)
	} else {
		p.timer.Reset(deadline - now)
	}
}

func (p *peer) handleTimer() { p.update(func(monotonic.Time) { p.timerDeadline = 0 }) }

// runWriter handles tasks and sends frames until the link is idle or closed.
func (p *peer) runWriter() {
	for {
		var (
			tasks      []writerTask
			job        *link.SendJob
			c          *connection
			shouldExit bool
		)
		p.mu.Lock()
		switch {
		case len(p.writerTasks) > 0: // first, so that a handshake precedes the frames of its connection
			tasks, p.writerTasks, p.droppedBytes = p.writerTasks, nil, 0
		case p.isInactive():
			p.isWriterRunning, shouldExit = false, true
		default:
			if job = p.link.BeginSend(p.driver.config.Now()); job != nil {
				c = p.connections[job.Conn()]
			}
		}
		p.mu.Unlock()

		switch {
		case shouldExit:
			return
		case tasks != nil:
			for i := range tasks {
				p.runTask(&tasks[i])
			}
		case job != nil:
			p.sendFrame(c, job)
		default:
			<-p.wakeWriter
		}
	}
}

func (p *peer) runTask(task *writerTask) {
	config := &p.driver.config
	switch task.Kind {
	case link.EventSend:
		_ = task.connection.conn.Send(task.Frame) // the reader reports a failure
	case link.EventClose:
		<-task.connection.readerDone // so that HandleLinkDown follows the last HandlePackets
	case link.EventUp:
		p.outageLog.logUp(config.Logger, p.name)
		config.Handler.HandleLinkUp(p.name)
		close(task.connection.upReported)
	case link.EventDown:
		p.outageLog.logDown(config.Logger, p.name, task.Address, task.Err)
		config.Handler.HandleLinkDown(p.name)
	case link.EventDropped:
		if task.Err != nil {
			config.Logger.Error("cannot encode an envelope", "origin", task.Packet.Origin, "error", task.Err)
		}
		config.Handler.HandleDroppedPacket(task.Packet)
	case link.EventDial, link.EventReceive: // never queued as tasks
	}
}
