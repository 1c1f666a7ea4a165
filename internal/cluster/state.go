package cluster

import (
	"fmt"
	"strings"
	"time"

	"bastionctl/internal/wire"
)

// State is a node's condition in one word.
type State string

// A node takes logins when it is Ready or Updating, and some when it is Drained.
const (
	New        State = "new"        // never given an image
	Unknown    State = "unknown"    // not yet in step with a daemon or a link that started moments ago
	Down       State = "down"       // wanted, but silent
	Booting    State = "booting"    // between firmware and the agent
	Installing State = "installing" // init is carrying out an order
	Unhealthy  State = "unhealthy"  // running, but not fit for logins
	Ready      State = "ready"
	Updating   State = "updating" // fetching its next image, or waiting to restart into it, while it works
	Drained    State = "drained"  // by the admin: it takes nobody new
	Draining   State = "draining" // about to restart
	Rescued    State = "rescue"   // it runs from RAM, for the admin alone
	Failed     State = "failed"   // its first order failed, so it has no image to run
)

func (s State) working() bool { return s == Ready || s == Updating || s == Drained }

// signPatience is how long one sign of booting is believed.
func (n *node) signPatience() time.Duration {
	if n.OrderOpen() && n.Turn.Released || n.sign == restarting {
		return postTime
	}
	return 5 * time.Minute
}

const restarting = "restarting"

// judge returns a node's state and the detail that explains it.
func (n *node) judge(started, now time.Time) (State, string) {
	switch {
	case n.link != nil && n.restartDue():
		return Draining, "logins stopped, to restart into " + n.Order.ImageName
	case n.link != nil && n.report.Stage == wire.Running:
		return n.judgeRunning()
	case n.Rescue != "" && n.rescue.alive(now):
		return Rescued, n.rescue.Detail
	case n.Adopted && !n.wantedOn():
		return New, "its agent has not called: bastionctl node adopt " + n.Name
	case !n.wantedOn() && (n.Order.Number == 0 || n.Turn.Cancelled):
		return New, "no image yet: bastionctl reimage " + n.Name
	case !n.wantedOn():
		return Failed, ""
	case n.link != nil && n.report.Stage == wire.Restarting:
		return Draining, restarting
	case n.link != nil && n.fetching():
		return Installing, n.describeOrder()
	case n.link != nil:
		return Booting, describeStage(n.report)
	case now.Sub(n.signTime) < n.signPatience():
		return Booting, n.sign
	case n.wakes == 0 && n.Key != nil && n.report.Stage == "" && now.Sub(started) < wire.Silence:
		return Unknown, "waiting for it to report"
	case n.wakes == 0:
		return Down, "not answering"
	default:
		return Down, fmt.Sprintf("not answering; wake-up call %d sent", n.wakes)
	}
}

func (n *node) judgeRunning() (State, string) {
	switch {
	case len(n.report.Problems) > 0:
		return Unhealthy, describeStage(n.report)
	case !n.link.caughtUp:
		return Unknown, "bringing its accounts up to date"
	case n.Drained && n.OrderOpen():
		return Drained, n.describeOrder()
	case n.Drained:
		return Drained, ""
	case n.OrderOpen():
		return Updating, n.describeOrder()
	default:
		return Ready, ""
	}
}

func (n *node) fetching() bool {
	return n.OrderOpen() && n.report.Stage == wire.Preparing && n.report.Fetch.Order == n.Order.Number
}

// restartDue reports whether the node is to stop its work and restart into its order.
func (n *node) restartDue() bool {
	working := n.report.Running.Number != 0 && n.report.Running.Number != n.Order.Number
	return working && n.OrderOpen() && n.Turn.Released
}

func describeStage(r wire.Report) string {
	switch {
	case len(r.Problems) > 0:
		return strings.Join(r.Problems, "; ")
	case r.Stage == wire.Restarting:
		return restarting
	case r.Stage == wire.Starting:
		return "starting " + r.Running.ImageName
	default:
		return "init is running"
	}
}

func (n *node) describeOrder() string {
	order, fetch := n.Order, n.report.Fetch
	switch progress := fetch.Progress; {
	case n.Adopted:
		return "restart it from the network, to have it install " + order.ImageName
	case fetch.Order != order.Number:
		return "fetching " + order.ImageName
	case fetch.Done && order.WhenIdle && n.report.Busy != nil:
		return fmt.Sprintf("has %s, and waits until idle: %s", order.ImageName, strings.Join(n.report.Busy, ", "))
	case fetch.Done && (n.held() || n.report.Stage == wire.Running):
		return fmt.Sprintf("has %s, and waits for its turn", order.ImageName)
	case fetch.Done:
		return "making the disk bootable"
	case fetch.Error != "":
		return fmt.Sprintf("fetching %s, trying again after: %s", order.ImageName, fetch.Error)
	default:
		return fmt.Sprintf("fetching %s, %d%%", order.ImageName, 100*progress.Done/max(progress.Total, 1))
	}
}
