/* The one table of options. The file, the flags, --help and the manual all come from it. */
#ifndef PROXY_CONFIG_OPTIONS_H
#define PROXY_CONFIG_OPTIONS_H

#include "proxy/config/config.h"

#define OVERRIDE_PREFIX "cluster."

struct option_row {
	enum section_kind section;
	const char *key;
	size_t offset; /* in the section's struct */
	const struct value_type *type;
	const char *initial; /* the default, written as a user would; NULL for none */
	const char *help;    /* sentences, with `backticks` around what is typed as it stands */
	const char *unset;   /* in words, what holds without a value; may be NULL */
	const char *see;     /* a page of the manual; may be NULL */
	const char *flag;    /* without dashes; NULL for none */
	int64_t min, max;
	const char *const *choices;
	int needs;          /* the bit of security.protocol without which it would be ignored */
	int16_t mechanisms; /* likewise, a bit for each sasl.mechanism that uses it; 0 for all */
	bool reloads;       /* if so, it must be read through config_latest() */
};

struct section_row {
	const char *word;
	const char *name_placeholder; /* NULL if the section takes no name */
};

extern const struct option_row option_rows[];
extern const size_t option_count;
extern const struct section_row section_rows[SECTION_KINDS];

/* These ignore letter case. On failure `why` suggests the nearest name that exists. */
const struct option_row *option_find(enum section_kind kind, const char *key, struct reason *why);
MUST_CHECK bool section_kind_find(const char *word, enum section_kind *kind, struct reason *why);

MUST_CHECK bool option_set(const struct option_row *row, struct section *section, const char *text,
                           struct reason *why);
bool option_given(const struct option_row *row, const struct section *section);
/* Whether it is a key of [cluster], repeated for a listener or a user. */
bool option_is_override(const struct option_row *row);
/* As a user would write it; empty if it has no value. The caller frees it. */
char *option_as_text(const struct option_row *row, const struct section *section);
/* For a row whose default is spelt as it is printed. */
bool option_is_default(const struct option_row *row, const struct section *section);
/* Secrets are not compared. */
bool option_differs(const struct option_row *row, const struct section *a, const struct section *b);

void options_set_defaults(enum section_kind kind, struct section *section);
/* Prints the section as a file would have it, with every key that has a value. */
void options_print(enum section_kind kind, const struct section *section, FILE *out);
bool options_differ(enum section_kind kind, const struct section *a, const struct section *b,
                    bool even_reloadable);
/* Fills in a zeroed section. It is not for kinds with secrets. */
void options_copy(enum section_kind kind, struct section *copy, const struct section *section);
void options_free(enum section_kind kind, struct section *section);

#endif
