/* What the rules share: the search for remembered records with one content, and their verdicts. */
#ifndef PROXY_CORE_RETRY_TWINS_H
#define PROXY_CORE_RETRY_TWINS_H

#include "proxy/core/retry/ledger.h"

/* How many equal entries are looked at before a record counts as new. */
#define CANDIDATES_MAX 64

enum verdict {
	VERDICT_NEW,
	VERDICT_WAIT,
	VERDICT_RETRY,     /* it takes the place of the entry that was found */
	VERDICT_OVERTAKEN, /* the entry that was found is its retry, and stays */
};

/* Walks the remembered entries that have the content of `entry`, newest first. */
struct twins {
	const struct entry *entry;
	const struct slot *first, *at;
	int seen;
	struct run *run;
	int32_t index;
};

static inline bool same_content(const struct entry *a, const struct entry *b)
{
	return a->content.low64 == b->content.low64 && a->content.high64 == b->content.high64;
}

/* The ledger must be indexed. */
static inline struct twins twins_of(const struct run *run, const struct entry *entry)
{
	return (struct twins){entry, index_chain(&run->ledger->contents, entry->content.low64)};
}

static inline bool next_twin(struct twins *twins)
{
	while (twins->at != twins->first && twins->seen < CANDIDATES_MAX) {
		twins->at = (twins->at ? twins->at : twins->first)->prev;

		struct run *run = twins->at->run;
		int32_t index = (int32_t)(twins->at - run->content_slots);
		if (same_content(&run->entries[index], twins->entry)) {
			twins->run = run;
			twins->index = index;
			twins->seen++;
			return true;
		}
	}
	return false;
}

#endif
