// Producer driver for kafka-node, which never retries.
"use strict";

const { once } = require("events");
const { promisify } = require("util");
const { KafkaClient, Producer } = require("kafka-node");
const { options, produce, exit } = require("./driver");

const CODECS = { none: 0, gzip: 1, snappy: 2 };
const CYCLIC_PARTITIONER = 2;

async function send(producer, messages) {
  const payloads = messages.map(({ key, value, timestamp }) => ({
    topic: options.topic,
    attributes: CODECS[options.codec],
    messages: [value],
    key,
    timestamp,
  }));
  const answer = await promisify(producer.send).call(producer, payloads);
  messages.forEach((message, n) => (message.chosenPartition = payloads[n].partition));
  return Object.entries(answer[options.topic]).map(([partition, at]) => [Number(partition), at]);
}

async function main() {
  const client = new KafkaClient({
    kafkaHost: options.bootstrap,
    clientId: options["client-id"],
    requestTimeout: Number(options["request-timeout-ms"]),
    // After its default of 500 ms it would silently fall back to format 0.
    versions: { requestTimeout: 30000 },
  });
  const producer = new Producer(client, {
    requireAcks: Number(options.acks),
    ackTimeoutMs: Number(options["request-timeout-ms"]),
    partitionerType: CYCLIC_PARTITIONER,
  });
  await once(producer, "ready");
  producer.on("error", console.error);
  await promisify(client.refreshMetadata).call(client, [options.topic]);
  await produce((messages) => send(producer, messages));
  exit();
}

main();
