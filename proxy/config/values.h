/* The kinds of value that an option can have. */
#ifndef PROXY_CONFIG_VALUES_H
#define PROXY_CONFIG_VALUES_H

#include <stdio.h>

#include "proxy/config/options.h"

struct value_type {
	const char *placeholder; /* for --help */
	bool (*parse)(const struct option_row *row, const char *text, void *value,
	              struct reason *why);
	/* Prints the value as a user would write it. */
	void (*format)(const struct option_row *row, const void *value, FILE *out);
	void (*free)(void *value); /* NULL if it owns nothing */
};

extern const struct value_type value_text;           /* char * */
extern const struct value_type value_names;          /* name_list */
extern const struct value_type value_secret;         /* char *, never shown */
extern const struct value_type value_apis;           /* struct api_set */
extern const struct value_type value_ranges;         /* range_list */
extern const struct value_type value_choices;        /* int: a bit for each of the row's choices */
extern const struct value_type value_id_source;      /* struct id_source */
extern const struct value_type value_path;           /* char * */
extern const struct value_type value_host;           /* char *, never a wildcard */
extern const struct value_type value_number;         /* int64_t */
extern const struct value_type value_number_or_auto; /* int64_t; "auto" is 0 */
extern const struct value_type value_size;           /* int64_t bytes */
extern const struct value_type value_duration;       /* msec */
extern const struct value_type value_choice;         /* int: an index into the row's choices */
extern const struct value_type value_address;        /* struct address */
extern const struct value_type value_addresses;      /* address_list */
extern const struct value_type value_port_map;       /* port_map */

#endif
