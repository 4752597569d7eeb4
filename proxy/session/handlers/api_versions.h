/* Handles ApiVersions, which the proxy answers itself. */
#ifndef PROXY_SESSION_HANDLERS_API_VERSIONS_H
#define PROXY_SESSION_HANDLERS_API_VERSIONS_H

#include "proxy/session/request.h"

/* Offers the versions that both the proxy and the session's broker speak. */
void handle_api_versions(struct request *req);

#endif
