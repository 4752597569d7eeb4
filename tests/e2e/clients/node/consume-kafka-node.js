// Consumer driver for kafka-node.
"use strict";

const { ConsumerGroup } = require("kafka-node");
const { options, reportRecord, reportAssignment, endOfInput, exit } = require("./driver");

const consumer = new ConsumerGroup(
  {
    kafkaHost: options.bootstrap,
    id: options["client-id"],
    groupId: options.group,
    fromOffset: "earliest",
    encoding: "buffer",
    heartbeatInterval: 1000,
    retryMinTimeout: 100,
    autoCommitIntervalMs: 100,
    versions: { requestTimeout: 30000 },
  },
  options.topic,
);
consumer.on("error", console.error);
consumer.on("rebalanced", () => reportAssignment(consumer.topicPayloads.map((p) => p.partition)));
consumer.on("message", ({ partition, offset, timestamp, key, value }) =>
  reportRecord(partition, offset, timestamp?.getTime() ?? -1, key, value),
);
endOfInput().then(() => consumer.close(exit));
