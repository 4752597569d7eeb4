/* Draws when a topic's duplicates were written, with one row of bars for each kind. */
#ifndef PROXY_COMMANDS_AUDIT_CHART_H
#define PROXY_COMMANDS_AUDIT_CHART_H

#include <stdio.h>

#include "proxy/core/audit/timeline.h"

/* Prints nothing if there are none. */
void audit_chart_print(const struct timeline *timeline, FILE *out);

#endif
