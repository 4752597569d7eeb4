/* Writes the admin routes' JSON. Text that is not printable ASCII comes out as in the log. */
#ifndef PROXY_ADMIN_JSON_H
#define PROXY_ADMIN_JSON_H

#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "proxy/base/util.h"

/* These two open and close an object, which takes one line. */
yajl_gen json_begin(FILE *out);
void json_end(yajl_gen json, FILE *out);

void put_span(yajl_gen json, struct span text);
/* NULL, and an empty reason, become null. */
void put_text(yajl_gen json, const char *text);
void text_field(yajl_gen json, const char *name, const char *text);
void reason_field(yajl_gen json, const char *name, const struct reason *why);
void number_field(yajl_gen json, const char *name, int64_t number);
void flag_field(yajl_gen json, const char *name, bool flag);
void open_list(yajl_gen json, const char *name);

#endif
