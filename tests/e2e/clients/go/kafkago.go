package main

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

func produceWithKafkaGo() {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(brokers()...),
		Topic:        *topic,
		Transport:    &kafka.Transport{ClientID: *clientID},
		Balancer:     &kafka.Hash{},
		RequiredAcks: kafka.RequiredAcks(*acks),
		MaxAttempts:  *retries + 1,
		ReadTimeout:  requestTimeout(),
		WriteTimeout: requestTimeout(),
		BatchSize:    1000,
		BatchTimeout: 10 * time.Millisecond,
		Async:        true,
		Completion: func(messages []kafka.Message, err error) {
			for _, m := range messages {
				report(m.WriterData.(int), m.Partition, m.Offset, err)
			}
		},
	}
	must(writer.Compression.UnmarshalText([]byte(*codec)))
	forEachMessage(func(m message) {
		if err := writer.WriteMessages(context.Background(), kafkaGoMessage(m)); err != nil {
			report(m.index, -1, -1, err)
		}
	})
	must(writer.Close())
}

func kafkaGoMessage(m message) kafka.Message {
	converted := kafka.Message{Key: m.key, Value: m.value, Time: m.timestamp, WriterData: m.index}
	if m.header != nil {
		converted.Headers = []kafka.Header{{Key: "index", Value: m.header}}
	}
	return converted
}
