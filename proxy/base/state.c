#include "proxy/base/state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"

#define INSTANCE_HEADING "oncegate instance, format 1: "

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

static bool create_instance(const char *path, struct reason *why)
{
	char *line = xasprintf(INSTANCE_HEADING "%016" PRIx64 "\n", random_seed());
	bool ok = file_replace(path, span_of(line), why);

	free(line);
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
	bool ok = state_make_folder(folder, why) &&
	          (access(path, F_OK) == 0 || create_instance(path, why)) &&
	          read_instance(path, instance, why);

	free(path);
	return ok;
}
