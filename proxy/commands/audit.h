/* `oncegate audit`: reads topics straight from the brokers, and reports their duplicates. */
#ifndef PROXY_COMMANDS_AUDIT_H
#define PROXY_COMMANDS_AUDIT_H

#include "proxy/commands/audit_options.h"

/* False if a topic could not be read whole, which it has then said on standard error. */
MUST_CHECK bool audit_run(const struct audit_options *options);

#endif
