package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/Shopify/sarama"
	"github.com/segmentio/kafka-go"
)

var (
	output = flag.String("output", "", "the topic to copy to, and its producer's client.id")
	reset  = flag.String("reset", "earliest", "earliest or latest")
	_      = flag.String("on-join", "", "unused: these movers only copy")
)

// Both movers write with sarama, since only their consumers are under test.
type mover struct {
	producer sarama.SyncProducer
}

func newMover() mover {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	config := saramaConfig()
	config.ClientID = *output
	config.Producer.Partitioner = sarama.NewManualPartitioner
	producer, err := sarama.NewSyncProducer(brokers(), config)
	must(err)
	return mover{producer}
}

func (m mover) copy(partition int, offset int64, key, value []byte) {
	_, _, err := m.producer.SendMessage(&sarama.ProducerMessage{
		Topic: *output,
		Key:   sarama.ByteEncoder(key),
		Value: sarama.ByteEncoder(value),
	})
	must(err)
	fmt.Println("copied", partition, offset)
}

func moveWithSarama() {
	app := newMover()
	config := saramaConfig()
	if *reset == "earliest" {
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	config.Consumer.Offsets.AutoCommit.Enable = false
	// Without a retention it commits at version 1, which Kafka 4 refuses.
	config.Consumer.Offsets.Retention = time.Hour
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	consumer, err := sarama.NewConsumerGroup(brokers(), *group, config)
	must(err)
	for {
		must(consumer.Consume(context.Background(), []string{*topic}, app))
	}
}

func (mover) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (mover) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m mover) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		m.copy(int(record.Partition), record.Offset, record.Key, record.Value)
		// MarkMessage never goes back, as it has to from an offset beyond the log's end.
		session.ResetOffset(record.Topic, record.Partition, record.Offset+1, "")
		session.MarkMessage(record, "")
		session.Commit()
	}
	return nil
}

func moveWithKafkaGo() {
	app := newMover()
	config := kafka.ReaderConfig{
		Brokers:           brokers(),
		GroupID:           *group,
		Topic:             *topic,
		Dialer:            &kafka.Dialer{ClientID: *clientID},
		HeartbeatInterval: 200 * time.Millisecond,
		JoinGroupBackoff:  200 * time.Millisecond,
		MaxWait:           time.Second,
	}
	if *reset == "latest" {
		config.StartOffset = kafka.LastOffset
	}
	reader := kafka.NewReader(config)
	for {
		record, err := reader.FetchMessage(context.Background())
		if err == nil {
			app.copy(record.Partition, record.Offset, record.Key, record.Value)
			err = reader.CommitMessages(context.Background(), record)
		}
		if err != nil {
			log.Print(err)
		}
	}
}
