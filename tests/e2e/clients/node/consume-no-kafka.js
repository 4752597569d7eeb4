// Consumer driver for no-kafka.
"use strict";

const Kafka = require("no-kafka");
const { options, reportRecord, reportAssignment, endOfInput, exit } = require("./driver");
const settings = require("./no-kafka-settings");

// The library has no event for a rebalance.
class ReportingConsumer extends Kafka.GroupConsumer {
  async _updateSubscriptions(assignment) {
    await super._updateSubscriptions(assignment);
    reportAssignment(assignment.flatMap((each) => each.partitions));
  }
}

const consumer = new ReportingConsumer({
  ...settings,
  groupId: options.group,
  startingOffset: Kafka.EARLIEST_OFFSET,
  heartbeatTimeout: 200,
  idleTimeout: 10,
});

function handler(messages, topic, partition) {
  for (const { offset, message } of messages) {
    reportRecord(partition, offset, -1, message.key, message.value);
  }
  return consumer.commitOffset({ topic, partition, offset: messages.at(-1).offset });
}

consumer
  .init({ subscriptions: [options.topic], handler })
  .then(endOfInput)
  .then(() => consumer.end())
  .then(exit);
