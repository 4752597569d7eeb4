/* The text of --help, and what it shares with the manual's references. */
#ifndef PROXY_CONFIG_HELP_H
#define PROXY_CONFIG_HELP_H

#include <stdio.h>

#include "proxy/config/options.h"

/* Stands for all the rows that repeat a key of [cluster] for a listener. */
extern const struct option_row help_override_row;

/* The section's next row to describe, from NULL to NULL. */
const struct option_row *help_next_row(enum section_kind kind, const struct option_row *row);
void help_print_heading(enum section_kind kind, FILE *out);

void help_print(FILE *out);

#endif
