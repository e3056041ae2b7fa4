// Package sim runs clusters of the real node and link code on a simulated clock, network and disks,
// and checks the delivery guarantee of docs/delivery.md against a model. It contains only tests.
//
// An event passes through these layers. Those in parentheses are the real code:
//
//	publisher -> (node) -> (link) -> stream -> medium -> stream -> (link) -> (node) -> subscriber -> model
//
// The medium carries datagrams over channels, which have a rate, delay, MTU and loss rate, and which
// several brokers may share. A contact is an interval in which two brokers are in range of each other.
// The stream is a reliable, ordered connection over the medium, and stands in for gRPC.
//
// A scenario is a cluster with its publishers and subscribers. A random scenario is generated
// from a seed and injects faults: partitions, crashes, full disks and so on. A scripted scenario
// sets up one situation step by step. A violation is a breach of the guarantee that the model
// detects. An incarnation is one run of a broker's process, and an event's origin is the broker
// at which it was published.
//
// Everything runs on one goroutine, and a run depends only on its seed:
//
//	go test ./internal/test/sim -run Guarantee -seeds 10000
//	go test ./internal/test/sim -run Guarantee -seed 1234 -v
package sim
