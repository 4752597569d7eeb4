#ifndef PROXY_SERVER_H
#define PROXY_SERVER_H

#include "proxy/config/config.h"

/* Runs the proxy until it is told to stop. False after a failure, which it has logged. */
bool server_run(const struct config *config);

#endif
