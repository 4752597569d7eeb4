package main

import (
	"sync"

	"github.com/Shopify/sarama"
)

func produceWithSarama() {
	producer, err := sarama.NewAsyncProducer(brokers(), saramaConfig())
	must(err)
	var unreported sync.WaitGroup
	go func() {
		for m := range producer.Successes() {
			report(m.Metadata.(int), int(m.Partition), m.Offset, nil)
			unreported.Done()
		}
	}()
	go func() {
		for failure := range producer.Errors() {
			report(failure.Msg.Metadata.(int), -1, -1, failure.Err)
			unreported.Done()
		}
	}()
	forEachMessage(func(m message) {
		unreported.Add(1)
		producer.Input() <- saramaMessage(m)
	})
	unreported.Wait()
	must(producer.Close())
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = *clientID
	config.Net.ReadTimeout = requestTimeout()
	config.Producer.RequiredAcks = sarama.RequiredAcks(*acks)
	config.Producer.Retry.Max = *retries
	config.Producer.Return.Successes = true
	must(config.Producer.Compression.UnmarshalText([]byte(*codec)))
	if *protocol != "" {
		version, err := sarama.ParseKafkaVersion(*protocol)
		must(err)
		config.Version = version
	}
	return config
}

func saramaMessage(m message) *sarama.ProducerMessage {
	converted := &sarama.ProducerMessage{
		Topic:     *topic,
		Value:     sarama.ByteEncoder(m.value),
		Timestamp: m.timestamp,
		Metadata:  m.index,
	}
	if m.key != nil {
		converted.Key = sarama.ByteEncoder(m.key)
	}
	if m.header != nil {
		converted.Headers = []sarama.RecordHeader{{Key: []byte("index"), Value: m.header}}
	}
	return converted
}
