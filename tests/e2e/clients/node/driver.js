// What the Node drivers share. rig/producer.py describes the interface.
"use strict";

const readline = require("readline");

const options = Object.fromEntries(
  process.argv.slice(2).map((argument) => argument.match(/^--([^=]+)=(.*)$/s).slice(1)),
);

function message(index) {
  const keys = Number(options.keys);
  return {
    index,
    key: keys ? `key-${index % keys}` : null,
    value: options.payload || `${options["client-id"]}:${index}:`.padEnd(Number(options.size), "."),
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

module.exports = { options, bursts, report };
