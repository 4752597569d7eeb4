#include "proxy/auth/edition.h"

#include "proxy/auth/keyring.h"

const struct config *edition_hold(const struct config *config)
{
	((struct config *)config)->holds++;
	return config;
}

void edition_release(const struct config *config)
{
	struct config *own = (struct config *)config;

	if (--own->holds > 0)
		return;
	keyring_free(own);
	if (own->borrows_topics)
		config_free(own);
}
