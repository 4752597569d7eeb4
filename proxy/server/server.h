/* The main thread: starts and stops the workers, accepts connections, and handles signals. */
#ifndef PROXY_SERVER_SERVER_H
#define PROXY_SERVER_SERVER_H

#include "proxy/config/config.h"

/*
 * Runs the proxy until it is told to stop. `config` was made from the arguments, which a reload
 * reads again. False after a failure, which it has logged.
 */
bool server_run(struct config *config, int argc, char **argv);

#endif
