// Producer driver for kafkajs.
"use strict";

const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");
const { options, produce, exit } = require("./driver");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

// kafkajs reports one offset for each partition, and not which message went where.
function recordingPartitioner() {
  const choose = Partitioners.DefaultPartitioner();
  return (request) => (request.message.chosenPartition = choose(request));
}

async function send(producer, messages) {
  const answers = await producer.send({
    topic: options.topic,
    acks: Number(options.acks),
    compression: CODECS[options.codec],
    messages,
  });
  return answers.map((each) => [each.partition, Number(each.baseOffset)]);
}

async function main() {
  const producer = new Kafka({
    brokers: options.bootstrap.split(","),
    clientId: options["client-id"],
    connectionTimeout: 10000,
    requestTimeout: Number(options["request-timeout-ms"]),
    retry: { retries: Number(options.retries), initialRetryTime: 100, maxRetryTime: 500 },
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  }).producer({ createPartitioner: recordingPartitioner });
  await producer.connect();
  await produce((messages) => send(producer, messages));
  await producer.disconnect();
  exit();
}

main();
