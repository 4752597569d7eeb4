/* Turns what a producer reports about its writes into log lines and statistics. */
#ifndef PROXY_RUNTIME_PRODUCER_LOG_LINES_H
#define PROXY_RUNTIME_PRODUCER_LOG_LINES_H

#include "proxy/core/produce/producer.h"

/* Their `self` is a struct producer_io. */
extern const struct producer_reports producer_log_reports;

#endif
