/* Compares globs of topic names. */
#ifndef PROXY_CONFIG_GLOB_H
#define PROXY_CONFIG_GLOB_H

#include <stdbool.h>

/* Whether `outer` matches every topic that `inner` does. In doubt it says no. */
bool glob_covers(const char *outer, const char *inner);

#endif
