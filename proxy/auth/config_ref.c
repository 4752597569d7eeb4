#include "proxy/auth/config_ref.h"

#include "proxy/auth/keyring.h"

const struct config *config_ref(const struct config *config)
{
	((struct config *)config)->refs++;
	return config;
}

void config_unref(const struct config *config)
{
	struct config *own = (struct config *)config;

	if (--own->refs > 0)
		return;
	keyring_free(own);
	if (own->borrows_topics)
		config_free(own);
}
