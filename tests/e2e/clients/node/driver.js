// What the Node drivers share. rig/producer.py and rig/consumer.py describe the interfaces.
"use strict";

const readline = require("readline");

const options = Object.fromEntries(
  process.argv.slice(2).map((argument) => argument.match(/^--([^=]+)=(.*)$/s).slice(1)),
);

function orBlank(text, turn) {
  if (options.blanks !== "true") return text;
  return turn === 1 ? "" : turn === 2 ? null : text;
}

function message(index) {
  const label = `${options["client-id"]}:${index}:`;
  const keys = Number(options.keys);
  return {
    index,
    key: orBlank(keys ? `key-${index % keys}` : null, index % 5),
    value: orBlank(options.payload || label.padEnd(Number(options.size), "."), (index % 5) - 2),
    headers: options.headers === "true" ? { index: String(index) } : undefined,
    timestamp: Number(options.timestamp) || undefined,
  };
}

// Yields one array of messages for each line of input.
async function* bursts() {
  let next = 0;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    yield Array.from({ length: Number(line) }, () => message(next++));
  }
}

function report(lines) {
  process.stdout.write(lines.join("\n") + "\n");
}

// These libraries report one offset for each partition, which `firstOffsets` maps it to.
function acknowledgements(messages, firstOffsets) {
  const nextOffset = new Map(firstOffsets);
  return messages.map(({ index, chosenPartition }) => {
    const offset = nextOffset.get(chosenPartition) ?? -1;
    if (offset >= 0) nextOffset.set(chosenPartition, offset + 1);
    return `ack ${index} ${chosenPartition} ${offset}`;
  });
}

// Timers of requests on broken connections would keep the process alive.
function exit() {
  process.stdout.write("", () => process.exit(0));
}

// Passes each burst to `send`, which returns the first offsets.
async function produce(send) {
  for await (const messages of bursts()) {
    try {
      report(acknowledgements(messages, await send(messages)));
    } catch (error) {
      report(messages.map(({ index }) => `fail ${index} ${error.name}`));
    }
  }
}

function reportRecord(partition, offset, timestamp, key, value) {
  const hex = (data) => (data === null ? "null" : `x${data.toString("hex")}`);
  report([`record ${partition} ${offset} ${timestamp} ${hex(key)} ${hex(value)}`]);
}

function reportAssignment(partitions) {
  report([["assigned", ...partitions].join(" ")]);
}

function endOfInput() {
  return new Promise((resolve) => process.stdin.on("end", resolve).resume());
}

module.exports = { options, produce, reportRecord, reportAssignment, endOfInput, exit };
