package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

type sample struct {
	recordCount int
	at          time.Time
	cpu         time.Duration
}

// A meter times the records after a warm-up of the first fifth. It is not safe for concurrent use.
type meter struct {
	expectedCount, recordCount int
	digest                     uint64
	start                      sample
	latencies                  []int64
}

func computeFingerprint(partition int32, offset int64, size int) uint64 {
	position := uint64(partition)*1_000_000_007 + uint64(offset) + 1
	return position*position + uint64(size)
}

func (m *meter) takeSample() sample {
	var usage syscall.Rusage
	exitOnError(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return sample{m.recordCount, time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
}

func (m *meter) isDone() bool { return m.recordCount >= m.expectedCount }

// add counts recordCount records, and prints the results after the last expected one.
func (m *meter) add(recordCount int, digest uint64) {
	if recordCount == 0 || m.isDone() {
		return
	}
	if m.recordCount == 0 {
		m.start = m.takeSample()
		fmt.Println("started=1")
	}
	m.recordCount += recordCount
	m.digest += digest
	if m.isDone() {
		m.printResults()
	} else if m.start.recordCount < m.expectedCount/5 && m.recordCount >= m.expectedCount/5 {
		m.start = m.takeSample()
	}
}

func (m *meter) recordLatency(value []byte) {
	m.latencies = append(m.latencies, time.Now().UnixMicro()-int64(binary.BigEndian.Uint64(value)))
}

func (m *meter) printResults() {
	end := m.takeSample()
	if sorted := m.latencies[len(m.latencies)/5:]; len(sorted) > 0 {
		slices.Sort(sorted)
		fmt.Printf("p50_us=%d\np99_us=%d\n", sorted[len(sorted)/2], sorted[len(sorted)*99/100])
	}
	fmt.Printf("records=%d\ndigest=%d\ntimed_records=%d\ncpu_ns=%d\nwall_ns=%d\n",
		m.recordCount, m.digest, end.recordCount-m.start.recordCount, end.cpu-m.start.cpu, end.at.Sub(m.start.at))
}

const samplingInterval = 4 * time.Millisecond

// A workerCounter is written by one goroutine and fills two cache lines, so that counting is not contended.
type workerCounter struct {
	recordCount atomic.Int64
	digest      uint64
	_           [112]byte
}

// add updates digest before recordCount, so that digest is complete once the last record is counted.
func (c *workerCounter) add(fingerprint uint64) {
	c.digest += fingerprint
	c.recordCount.Add(1)
}

// measureWorkers samples the counters into a meter until they total expectedCount.
func measureWorkers(counters []workerCounter, expectedCount int) {
	meter := meter{expectedCount: expectedCount}
	for !meter.isDone() {
		time.Sleep(samplingInterval)
		recordCount, digest := 0, uint64(0)
		for index := range counters {
			recordCount += int(counters[index].recordCount.Load())
		}
		// The digests are not atomic, so they are read only after the last write.
		if recordCount >= expectedCount {
			for index := range counters {
				digest += counters[index].digest
			}
		}
		meter.add(recordCount-meter.recordCount, digest)
	}
}
