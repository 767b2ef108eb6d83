package main

import (
	"context"
	"hash/maphash"
	"log"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	requestQueueCapacity = 1024
	workerQueueCapacity  = 256
)

type request struct {
	offset   int64
	response chan int64
}

// A driver is the sending side of the responder goroutine's request queue. It models a pipelined database driver.
// bench/keylane/src/request.rs has the same handler in Rust. Keep the two equivalent.
type driver struct{ requests chan request }

func startDriver() driver {
	requests := make(chan request, requestQueueCapacity)
	go func() {
		for request := range requests {
			request.response <- request.offset
		}
	}()
	return driver{requests}
}

// sendRequest sends offset to the responder goroutine and waits until it is echoed.
func (d driver) sendRequest(offset int64) {
	response := make(chan int64, 1)
	d.requests <- request{offset, response}
	if echoed := <-response; echoed != offset {
		log.Fatalf("the response to offset %d contains offset %d", offset, echoed)
	}
}

// runWorkerPool keeps key order by sending each record to a goroutine chosen by the hash of its key.
// Its auto-commit is unsafe: it can commit the offsets of records that are still queued.
func runWorkerPool(args arguments) {
	client := args.newConsumer()
	defer client.Close()
	driver, recordCount := startDriver(), args.getNumber("records")
	queues := make([]chan *kgo.Record, args.getNumber("concurrency"))
	counters := make([]workerCounter, len(queues))
	var workers sync.WaitGroup
	for index := range queues {
		queue, counter := make(chan *kgo.Record, workerQueueCapacity), &counters[index]
		queues[index] = queue
		workers.Go(func() {
			for record := range queue {
				driver.sendRequest(record.Offset)
				counter.add(computeFingerprint(record.Partition, record.Offset, len(record.Value)))
				record.Recycle()
			}
		})
	}
	workers.Go(func() { measureWorkers(counters, recordCount) })

	seed := maphash.MakeSeed()
	for dispatchedCount := 0; dispatchedCount < recordCount; {
		fetches := client.PollFetches(context.Background())
		exitOnError(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			queues[maphash.Bytes(seed, record.Key)%uint64(len(queues))] <- record
			dispatchedCount++
		})
	}
	for _, queue := range queues {
		close(queue)
	}
	workers.Wait()
}
