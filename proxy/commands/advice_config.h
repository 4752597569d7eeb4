/* The block of config with which `oncegate advise` ends. */
#ifndef PROXY_COMMANDS_ADVICE_CONFIG_H
#define PROXY_COMMANDS_ADVICE_CONFIG_H

#include "proxy/commands/admin_query.h"

/*
 * A section applies to a whole fleet, and each member has only part of the evidence. So it is
 * printed only if all members that have clients of its topic or group advise the same.
 */
void advice_config_print(const yajl_val *answers, size_t count, FILE *out);

#endif
