// What the no-kafka drivers share.
"use strict";

const { options } = require("./driver");

module.exports = {
  connectionString: options.bootstrap,
  clientId: options["client-id"],
  logger: { logLevel: 2, logFunction: console.error },
};
