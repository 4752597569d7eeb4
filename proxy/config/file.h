/* Reads the INI config file. */
#ifndef PROXY_CONFIG_FILE_H
#define PROXY_CONFIG_FILE_H

#include "proxy/config/config.h"

/* Reads an INI file into `config`. On failure `why` is "FILE:LINE: cause". */
MUST_CHECK bool config_read_file(struct config *config, const char *path, struct reason *why);
/* Passes over all other keys, which may name variables that the caller does not have. */
MUST_CHECK bool config_read_key(struct config *config, const char *path, const char *key,
                                struct reason *why);

#endif
