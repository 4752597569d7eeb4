// Mover driver for kafkajs. rig/mover.py describes the interface.
// It obeys --on-join only once, as an app does that seeks right after run().
"use strict";

const readline = require("readline");
const { Kafka, Partitioners, logLevel } = require("kafkajs");
const { options, exit } = require("./driver");

const { topic } = options;

function client(clientId) {
  return new Kafka({
    brokers: options.bootstrap.split(","),
    clientId,
    connectionTimeout: 10000,
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
}

function obey(consumer, line) {
  const [verb, number] = line.split(" ");
  if (verb === "seek") consumer.seek({ topic, partition: 0, offset: number });
  else if (verb) consumer[verb]([{ topic, partitions: [Number(number)] }]);
}

async function copy(producer, { partition, messages }) {
  await producer.send({
    topic: options.output,
    messages: messages.map(({ key, value }) => ({ key, value, partition: 0 })),
  });
  for (const { offset } of messages) console.log(`copied ${partition} ${offset}`);
}

async function main() {
  const producer = client(options.output).producer({
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  const consumer = client(options["client-id"]).consumer({
    groupId: options.group,
    heartbeatInterval: 200,
    maxWaitTimeInMs: 100,
  });
  const stopListening = consumer.on(consumer.events.GROUP_JOIN, () => {
    obey(consumer, options["on-join"]);
    stopListening();
  });
  await Promise.all([producer.connect(), consumer.connect()]);
  await consumer.subscribe({ topic, fromBeginning: options.reset === "earliest" });
  await consumer.run({ eachBatch: ({ batch }) => copy(producer, batch) });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    obey(consumer, line);
    console.log("done");
  }
  exit();
}

main();
