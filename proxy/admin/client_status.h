/* The clients' part of /status. */
#ifndef PROXY_ADMIN_CLIENT_STATUS_H
#define PROXY_ADMIN_CLIENT_STATUS_H

#include "proxy/admin/json.h"
#include "proxy/admin/overview.h"

/* The fields that name a client, and those that name its library. */
void client_key_fields(yajl_gen json, struct span key);
void library_fields(yajl_gen json, const struct library *library);
/* The items of the list. */
void client_status_write(yajl_gen json, const struct overview *view);

#endif
