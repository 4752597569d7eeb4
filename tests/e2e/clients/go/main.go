// Drivers for sarama and kafka-go. rig/producer.py, consumer.py and mover.py describe the interfaces.
package main

import (
	"flag"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"
)

var (
	library   = flag.String("library", "", "sarama, kafka-go, sarama-consumer, or either with -mover")
	bootstrap = flag.String("bootstrap", "", "comma-separated broker addresses")
	topic     = flag.String("topic", "", "the topic to write to or read")
	group     = flag.String("group", "", "the consumer group")
	clientID  = flag.String("client-id", "", "client.id, and the start of each value")
	acks      = flag.Int("acks", -1, "0, 1 or -1")
	retries   = flag.Int("retries", 0, "attempts after the first")
	timeoutMs = flag.Int("request-timeout-ms", 30000, "how long to wait for an answer")
	codec     = flag.String("codec", "none", "none, gzip, snappy, lz4 or zstd")
	keys      = flag.Int("keys", 0, "the number of distinct keys")
	size      = flag.Int("size", 0, "the least length of a value")
	payload   = flag.String("payload", "", "one value for all records")
	timestamp = flag.Int64("timestamp", 0, "one timestamp for all records")
	headers   = flag.Bool("headers", false, "add the header index=INDEX")
	blanks    = flag.Bool("blanks", false, "make some keys and values empty or null")
	protocol  = flag.String("protocol", "", "the Kafka release whose protocol sarama speaks")
	_         = flag.String("settings", "", "unused: these libraries take no properties")
)

type message struct {
	index     int
	key       []byte
	value     []byte
	header    []byte
	timestamp time.Time
}

func main() {
	flag.Parse()
	switch *library {
	case "sarama":
		produceWithSarama()
	case "sarama-consumer":
		consumeWithSarama()
	case "kafka-go":
		produceWithKafkaGo()
	case "sarama-mover":
		moveWithSarama()
	case "kafka-go-mover":
		moveWithKafkaGo()
	default:
		log.Fatalf("unknown library %q", *library)
	}
}

func forEachMessage(send func(message)) {
	for index := 0; ; {
		var count int
		if _, err := fmt.Scan(&count); err != nil {
			return
		}
		for end := index + count; index < end; index++ {
			send(newMessage(index))
		}
	}
}

func newMessage(index int) message {
	m := message{index: index, value: []byte(*payload)}
	if *payload == "" {
		m.value = []byte(fmt.Sprintf("%s:%d:", *clientID, index))
		for len(m.value) < *size {
			m.value = append(m.value, '.')
		}
	}
	if *keys > 0 {
		m.key = []byte(fmt.Sprintf("key-%d", index%*keys))
	}
	m.key, m.value = orBlank(m.key, index%5), orBlank(m.value, index%5-2)
	if *headers {
		m.header = []byte(strconv.Itoa(index))
	}
	if *timestamp != 0 {
		m.timestamp = time.UnixMilli(*timestamp)
	}
	return m
}

func orBlank(data []byte, turn int) []byte {
	switch {
	case *blanks && turn == 1:
		return []byte{}
	case *blanks && turn == 2:
		return nil
	}
	return data
}

func brokers() []string {
	return strings.Split(*bootstrap, ",")
}

func requestTimeout() time.Duration {
	return time.Duration(*timeoutMs) * time.Millisecond
}

func report(index, partition int, offset int64, err error) {
	if err != nil {
		fmt.Printf("fail %d %q\n", index, err)
		return
	}
	// Both libraries make an offset up when they asked for no answer.
	if *acks == 0 {
		offset = -1
	}
	fmt.Printf("ack %d %d %d\n", index, partition, offset)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
