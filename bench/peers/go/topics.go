package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (args arguments) newAdmin() *kadm.Client {
	return kadm.NewClient(args.newClient(kgo.MetadataMinAge(10 * time.Millisecond)))
}

// retryUntilSuccess retries action for up to two minutes, since topic creation and deletion are asynchronous.
func retryUntilSuccess(action func() error) {
	deadline := time.Now().Add(2 * time.Minute)
	for err := action(); err != nil; err = action() {
		if time.Now().After(deadline) {
			exitOnError(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// createTopic returns once every partition's leader responds.
func createTopic(args arguments) {
	admin, partitionCount := args.newAdmin(), args.getNumber("partitions")
	retryUntilSuccess(func() error {
		_, err := admin.CreateTopic(context.Background(), int32(partitionCount), 1, nil, args["topic"])
		return err
	})
	retryUntilSuccess(func() error {
		endOffsets, err := admin.ListEndOffsets(context.Background(), args["topic"])
		return errors.Join(err, endOffsets.Error())
	})
}

func deleteTopic(args arguments) {
	if _, err := args.newAdmin().DeleteTopic(context.Background(), args["topic"]); !isUnknownTopic(err) {
		exitOnError(err)
	}
}

// printEndOffsets prints partition=end_offset lines, or nothing for a topic that does not exist.
func printEndOffsets(args arguments) {
	endOffsets := must(args.newAdmin().ListEndOffsets(context.Background(), args["topic"]))
	if isUnknownTopic(endOffsets.Error()) {
		return
	}
	exitOnError(endOffsets.Error())
	endOffsets.Each(func(end kadm.ListedOffset) { fmt.Printf("%d=%d\n", end.Partition, end.Offset) })
}

func isUnknownTopic(err error) bool { return errors.Is(err, kerr.UnknownTopicOrPartition) }
