/* The process's own settings, and what it tells a service manager, if it has one. */
#ifndef PROXY_SERVER_PROCESS_H
#define PROXY_SERVER_PROCESS_H

#include "proxy/config/config.h"
#include "proxy/net/loop.h"

void process_prepare(const struct config *config);
/* Raises the limit of open files as far as it goes, and returns it. */
int64_t process_raise_open_files(void);
void process_set_log(const struct config *config);

/* Ready means listening: a start must not fail because Kafka is down. */
void process_tell_ready(void);
void process_tell_reloading(void);
void process_tell_stopping(void);
/* A line for `systemctl status`. */
void process_tell_status(const char *format, ...) PRINTF(1);
/* With WatchdogSec=, pings the service manager from the loop until the caller frees `timer`. */
void process_feed_watchdog(struct timer *timer, struct loop *loop);

#endif
