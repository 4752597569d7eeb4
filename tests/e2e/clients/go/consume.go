package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/Shopify/sarama"
)

func consumeWithSarama() {
	config := saramaConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	client, err := sarama.NewClient(brokers(), config)
	must(err)
	untilEndOfInput, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	if config.Version.IsAtLeast(sarama.V0_10_2_0) {
		consumeInGroup(untilEndOfInput, client)
	} else {
		consumeAlone(untilEndOfInput, client)
	}
}

func consumeInGroup(running context.Context, client sarama.Client) {
	consumer, err := sarama.NewConsumerGroupFromClient(*group, client)
	must(err)
	for running.Err() == nil {
		must(consumer.Consume(running, []string{*topic}, member{}))
	}
	must(consumer.Close())
}

type member struct{}

func (member) Setup(session sarama.ConsumerGroupSession) error {
	reportAssignment(session.Claims()[*topic])
	return nil
}

func (member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		reportRecord(m)
		session.MarkMessage(m, "")
	}
	return nil
}

// Reads every partition, and uses the group only to store offsets.
func consumeAlone(running context.Context, client sarama.Client) {
	consumer, err := sarama.NewConsumerFromClient(client)
	must(err)
	offsets, err := sarama.NewOffsetManagerFromClient(*group, client)
	must(err)
	partitions, err := client.Partitions(*topic)
	must(err)
	reportAssignment(partitions)
	for _, partition := range partitions {
		stored, err := offsets.ManagePartition(*topic, partition)
		must(err)
		start, _ := stored.NextOffset()
		stream, err := consumer.ConsumePartition(*topic, partition, start)
		must(err)
		go func() {
			for m := range stream.Messages() {
				reportRecord(m)
				stored.MarkOffset(m.Offset+1, "")
			}
		}()
	}
	<-running.Done()
	must(offsets.Close())
}

func reportAssignment(partitions []int32) {
	fmt.Println("assigned", strings.Trim(fmt.Sprint(partitions), "[]"))
}

func reportRecord(m *sarama.ConsumerMessage) {
	timestamp := int64(-1)
	if !m.Timestamp.IsZero() {
		timestamp = m.Timestamp.UnixMilli()
	}
	fmt.Println("record", m.Partition, m.Offset, timestamp, hexOrNull(m.Key), hexOrNull(m.Value))
}

func hexOrNull(data []byte) string {
	if data == nil {
		return "null"
	}
	return fmt.Sprintf("x%x", data)
}
