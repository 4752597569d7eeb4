/* The route /advice. */
#ifndef PROXY_ADMIN_ADVICE_JSON_H
#define PROXY_ADMIN_ADVICE_JSON_H

#include "proxy/admin/overview.h"

void advice_json_write(const struct overview *view, FILE *out);

#endif
