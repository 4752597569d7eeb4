#ifndef PROXY_SESSION_HANDLERS_API_VERSIONS_H
#define PROXY_SESSION_HANDLERS_API_VERSIONS_H

#include "proxy/session/request.h"

/* Answers ApiVersions with what both the proxy and the session's broker speak. */
void handle_api_versions(struct request *req);

#endif
