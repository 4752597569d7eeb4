// Producer driver for kafkajs.
"use strict";

const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");
const { options, bursts, report } = require("./driver");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

// kafkajs reports one offset for each partition, and not which message went where.
function recordingPartitioner() {
  const choose = Partitioners.DefaultPartitioner();
  return (request) => (request.message.chosenPartition = choose(request));
}

function acknowledgements(messages, answers) {
  const nextOffset = new Map(answers.map((each) => [each.partition, Number(each.baseOffset)]));
  return messages.map(({ index, chosenPartition }) => {
    const offset = nextOffset.get(chosenPartition) ?? -1;
    if (offset >= 0) nextOffset.set(chosenPartition, offset + 1);
    return `ack ${index} ${chosenPartition} ${offset}`;
  });
}

async function send(producer, messages) {
  try {
    const answers = await producer.send({
      topic: options.topic,
      acks: Number(options.acks),
      compression: CODECS[options.codec],
      messages,
    });
    return acknowledgements(messages, answers);
  } catch (error) {
    return messages.map(({ index }) => `fail ${index} ${error.name}`);
  }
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
  for await (const messages of bursts()) {
    report(await send(producer, messages));
  }
  await producer.disconnect();
  // Timers of requests on broken connections would keep the process alive.
  process.stdout.write("", () => process.exit(0));
}

main();
