#include "proxy/state/instance.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "proxy/base/file.h"

#define INSTANCE_HEADING "oncegate instance, format 1: "
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"
#define NETWORK_NAMESPACE_PATH "/proc/self/ns/net"

bool state_make_folder(const char *path, struct reason *why)
{
	char *prefix = xstrdup(path);
	bool ok = true;

	for (size_t len = 1; ok && len <= strlen(path); len++) {
		if (path[len] != '/' && path[len] != '\0')
			continue;
		prefix[len] = '\0';
		if (access(prefix, F_OK) != 0 && mkdir(prefix, S_IRWXU) != 0 && errno != EEXIST)
			ok = fail(why, "cannot create the folder %s: %s", prefix, strerror(errno));
		prefix[len] = path[len];
	}
	free(prefix);
	return ok;
}

static bool read_instance(const char *path, struct instance *instance, struct reason *why)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return fail(why, "cannot read %s: %s", path, strerror(errno));

	bool ok = fscanf(file, INSTANCE_HEADING "%16[0-9a-f]", instance->id) == 1 &&
	          strlen(instance->id) == sizeof(instance->id) - 1;
	fclose(file);
	return ok || fail(why,
	                  "%s is damaged, or from a newer oncegate; without it, open transactions "
	                  "of the last run end only by their timeout",
	                  path);
}

bool state_instance(const char *folder, struct instance *instance, struct reason *why)
{
	char *path = xasprintf("%s/instance", folder);
	bool ok = access(path, F_OK) != 0 || read_instance(path, instance, why);

	free(path);
	return ok;
}

/* Hosts that hide both parts share an ID, which costs their links transactions but no records. */
struct instance state_host(void)
{
	struct instance host;
	struct reason ignored;
	struct stat network = {0};
	char *boot = file_read_text(BOOT_ID_PATH, &ignored);

	stat(NETWORK_NAMESPACE_PATH, &network);
	snprintf(host.id, sizeof(host.id), "%016" PRIx64,
	         XXH3_64bits_withSeed(boot, boot ? strlen(boot) : 0, network.st_ino));
	free(boot);
	return host;
}
