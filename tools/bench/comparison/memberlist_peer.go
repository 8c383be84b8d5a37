// One member of a memberlist cluster, for tools/bench/compare.
//
// Usage: memberlist_peer NAME ADDRESS SEED PROBE_INTERVAL
//
// It prints "ready", then "alive NAME" or "gone NAME" at each change, and leaves on SIGTERM.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/memberlist"
)

// The library's LAN profile, encrypted, with its probe and gossip timers sped up alike.
func scaledProfile(probeInterval time.Duration) *memberlist.Config {
	profile := memberlist.DefaultLANConfig()
	for _, timer := range []*time.Duration{&profile.ProbeTimeout, &profile.GossipInterval} {
		*timer = time.Duration(timer.Seconds() / profile.ProbeInterval.Seconds() *
			float64(probeInterval))
	}
	profile.ProbeInterval = probeInterval
	profile.SecretKey = bytes.Repeat([]byte{7}, 32)
	profile.LogOutput = io.Discard
	return profile
}

func report(changes <-chan memberlist.NodeEvent) {
	words := map[memberlist.NodeEventType]string{
		memberlist.NodeJoin: "alive", memberlist.NodeLeave: "gone"}
	for change := range changes {
		if word, known := words[change.Event]; known {
			fmt.Println(word, change.Node.Name)
		}
	}
}

func joinEventually(member *memberlist.Memberlist, seed string) {
	for {
		if reached, _ := member.Join([]string{seed}); reached > 0 {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	probeInterval, err := time.ParseDuration(os.Args[4])
	must(err)

	changes := make(chan memberlist.NodeEvent, 1024)
	go report(changes)
	profile := scaledProfile(probeInterval)
	profile.Name, profile.BindAddr = os.Args[1], os.Args[2]
	profile.Events = &memberlist.ChannelEventDelegate{Ch: changes}
	member, err := memberlist.Create(profile)
	must(err)
	fmt.Println("ready")

	go joinEventually(member, os.Args[3])
	<-stop
	must(member.Leave(5 * time.Second))
}
