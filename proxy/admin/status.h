/* The answer to /status. docs/operations.md has its fields. */
#ifndef PROXY_ADMIN_STATUS_H
#define PROXY_ADMIN_STATUS_H

#include <stdio.h>

#include "proxy/admin/overview.h"

/* As JSON, in whose strings bytes that are not printable ASCII stand as \xNN, as in the log. */
void status_write(const struct overview *view, FILE *out);

#endif
