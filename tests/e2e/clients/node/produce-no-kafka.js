// Producer driver for no-kafka.
"use strict";

const Kafka = require("no-kafka");
const { options, produce, exit } = require("./driver");
const settings = require("./no-kafka-settings");

async function send(producer, messages) {
  const payloads = messages.map(({ key, value }) => ({
    topic: options.topic,
    message: { key, value },
  }));
  const answers = await producer.send(payloads);
  const failure = answers.find((answer) => answer.error);
  if (failure) throw failure.error;
  messages.forEach((message, n) => (message.chosenPartition = payloads[n].partition));
  return answers.map(({ partition, offset }) => [partition, offset]);
}

async function main() {
  const producer = new Kafka.Producer({
    ...settings,
    requiredAcks: Number(options.acks),
    retries: { attempts: Number(options.retries) + 1 },
    // By default it reuses a buffer while that is being compressed, and sends the wrong records.
    asyncCompression: false,
    codec: Kafka[`COMPRESSION_${options.codec.toUpperCase()}`],
  });
  await producer.init();
  await produce((messages) => send(producer, messages));
  exit();
}

main();
