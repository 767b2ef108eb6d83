package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// samples cycles through the runner's files of keys and values.
type samples struct{ keys, values [][]byte }

func (args arguments) readSamples() samples {
	return samples{args.readLines("keys"), args.readLines("values")}
}

func (s samples) makeRecord(index int) kgo.Record {
	return kgo.Record{Key: s.keys[index%len(s.keys)], Value: s.values[index%len(s.values)]}
}

func (args arguments) newProducer(options ...kgo.Opt) *kgo.Client {
	codecs := map[string]kgo.CompressionCodec{
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	return args.newClient(append(options,
		kgo.DefaultProduceTopic(args["topic"]),
		kgo.ProducerBatchCompression(codecs[args["codec"]]),
		kgo.ProducerBatchMaxBytes(int32(args.getNumber("batch_bytes"))),
	)...)
}

func checkDelivery(_ *kgo.Record, err error) { exitOnError(err) }

// produce is the contestant. franz-go is idempotent by default, and calls promises one at a time.
func produce(args arguments) {
	client := args.newProducer(kgo.ProducerLinger(10*time.Millisecond), kgo.MaxBufferedRecords(100_000))
	defer client.Close()
	samples, recordCount := args.readSamples(), args.getNumber("records")
	meter := meter{expectedCount: recordCount}
	recordPool := sync.Pool{New: func() any { return new(kgo.Record) }}
	onDelivery := func(record *kgo.Record, err error) {
		exitOnError(err)
		meter.add(1, 0)
		recordPool.Put(record)
	}
	for index := range recordCount {
		record := recordPool.Get().(*kgo.Record)
		*record = samples.makeRecord(index)
		client.Produce(context.Background(), record, onDelivery)
	}
	exitOnError(client.Flush(context.Background()))
}

// fillTopic writes a data set. It flushes manually, so that the batch sizes do not depend on timing.
func fillTopic(args arguments) {
	flushEvery := args.getNumber("flush_every")
	options := []kgo.Opt{kgo.ManualFlushing(), kgo.MaxBufferedRecords(2 * flushEvery)}
	if args["round_robin"] == "1" {
		options = append(options, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	}
	client := args.newProducer(options...)
	defer client.Close()
	samples, types, hasTypeHeader := args.readSamples(), []string{"placed", "paid", "shipped"}, args["typed"] == "1"
	for index := range args.getNumber("records") {
		record := samples.makeRecord(index)
		if hasTypeHeader {
			record.Headers = []kgo.RecordHeader{{Key: "type", Value: []byte(types[index%len(types)])}}
		}
		client.Produce(context.Background(), &record, checkDelivery)
		if (index+1)%flushEvery == 0 {
			exitOnError(client.Flush(context.Background()))
		}
	}
	exitOnError(client.Flush(context.Background()))
}

// produceAtRate writes to the partitions in rotation at a constant rate, with the send time in the first eight bytes of
// each value. It returns after the last record or when stdin closes.
func produceAtRate(args arguments) {
	client := args.newProducer(kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	defer client.Close()
	samples, interval := args.readSamples(), time.Second/time.Duration(args.getNumber("rate"))
	start, closed := time.Now(), watchStdin()
sending:
	for index := range args.getNumber("records") {
		select {
		case <-closed:
			break sending
		case <-time.After(time.Until(start.Add(time.Duration(index) * interval))):
		}
		record := samples.makeRecord(index)
		record.Value = bytes.Clone(record.Value)
		binary.BigEndian.PutUint64(record.Value, uint64(time.Now().UnixMicro()))
		client.Produce(context.Background(), &record, checkDelivery)
	}
	exitOnError(client.Flush(context.Background()))
}
