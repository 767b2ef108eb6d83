package main

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type recordPools struct{ records, bytes sync.Pool }

func getSlice[T any](pool *sync.Pool, capacity int) []T {
	if slice, found := pool.Get().(*[]T); found && cap(*slice) >= capacity {
		return (*slice)[:0]
	}
	return make([]T, 0, capacity)
}

func (p *recordPools) GetRecords(count int) []kgo.Record {
	return getSlice[kgo.Record](&p.records, count)
}
func (p *recordPools) PutRecords(records []kgo.Record)  { p.records.Put(&records) }
func (p *recordPools) PutDecompressBytes(buffer []byte) { p.bytes.Put(&buffer) }
func (p *recordPools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return getSlice[byte](&p.bytes, 64<<10)
}

// newConsumer returns a group member with record pools. franz-go checks CRCs by default.
func (args arguments) newConsumer() *kgo.Client {
	return args.newClient(
		kgo.ConsumerGroup(args["group"]),
		kgo.ConsumeTopics(args["topic"]),
		kgo.AutoCommitInterval(250*time.Millisecond),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.WithPools(&recordPools{}),
	)
}

// consume is the bare poll loop.
func consume(args arguments) {
	client := args.newConsumer()
	defer client.Close()
	measuresLatency := args["handler"] == "latency"
	meter := meter{expectedCount: args.getNumber("records")}
	for !meter.isDone() {
		fetches := client.PollFetches(context.Background())
		exitOnError(fetches.Err())
		recordCount, digest := 0, uint64(0)
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			recordCount += len(partition.Records)
			for _, record := range partition.Records {
				digest += computeFingerprint(record.Partition, record.Offset, len(record.Value))
				if measuresLatency {
					meter.recordLatency(record.Value)
				}
				record.Recycle()
			}
		})
		meter.add(recordCount, digest)
	}
}
