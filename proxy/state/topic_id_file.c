#include "proxy/state/topic_id_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/log.h"
#include "proxy/base/table.h"

#define HEADING "oncegate topics, format 1\n"
#define LINES_MAX 65536
#define NAME_SIZE 250

struct topic_id {
	struct uuid id;
	msec since;
	UT_hash_handle hh;
	char name[];
};

static struct topic_id *find(const struct topic_ids *ids, const char *name)
{
	struct topic_id *topic;

	HASH_FIND(hh, ids->topics, name, (unsigned)strlen(name), topic);
	return topic;
}

static void remember(struct topic_ids *ids, const char *name, struct uuid id, msec since)
{
	struct topic_id *topic = find(ids, name);
	size_t len = strlen(name);

	if (!topic) {
		topic = xcalloc(1, sizeof(*topic) + len + 1);
		memcpy(topic->name, name, len + 1);
		HASH_ADD_KEYPTR(hh, ids->topics, topic->name, (unsigned)len, topic);
	}
	topic->id = id;
	topic->since = since;
}

static void read_line(struct topic_ids *ids, const char *line)
{
	char name[NAME_SIZE], end;
	uint64_t high, low;
	struct uuid id;
	msec since;

	/* NOLINTNEXTLINE(cert-err34-c): the widths leave no room for an overflow */
	if (sscanf(line, "%16" SCNx64 "%16" SCNx64 " %18" SCNd64 " %249s%c", &high, &low, &since,
	           name, &end) != 5 ||
	    end != '\n')
		return;
	store_int64(id.bytes, (int64_t)high);
	store_int64(id.bytes + sizeof(high), (int64_t)low);
	remember(ids, name, id, since);
}

static void read_lines(struct topic_ids *ids, FILE *file)
{
	char line[2 * NAME_SIZE];

	/* The file matters only after a topic is recreated, so an unknown format starts anew. */
	if (!fgets(line, sizeof(line), file) || strcmp(line, HEADING) != 0)
		ids->lines = LINES_MAX;
	for (; ids->lines < LINES_MAX && fgets(line, sizeof(line), file); ids->lines++)
		read_line(ids, line);
}

bool topic_ids_open(struct topic_ids *ids, const char *folder, struct reason *why)
{
	char *path = xasprintf("%s/topics", folder);
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	FILE *file = fd >= 0 ? fopen(path, "re") : NULL;
	bool ok = file || fail(why, "cannot open %s: %s", path, strerror(errno));

	if (file) {
		*ids = (struct topic_ids){.fd = fd};
		pthread_mutex_init(&ids->lock, NULL);
		read_lines(ids, file);
		fclose(file);
	} else if (fd >= 0) {
		close(fd);
	}
	free(path);
	return ok;
}

void topic_ids_close(struct topic_ids *ids)
{
	HASH_DESTROY(ids->topics, free);
	pthread_mutex_destroy(&ids->lock);
	close(ids->fd);
}

/* Nothing says when a topic is deleted, so a full file starts anew. */
static bool make_room(struct topic_ids *ids)
{
	if (ids->lines < LINES_MAX)
		return true;
	HASH_DESTROY(ids->topics, free);
	ids->lines = 0;
	return ftruncate(ids->fd, 0) == 0 && dprintf(ids->fd, HEADING) > 0;
}

static void append(struct topic_ids *ids, const char *name, struct uuid id, msec since)
{
	struct cursor in = cursor_over((struct span){id.bytes, sizeof(id.bytes)});
	uint64_t high = (uint64_t)cursor_int64(&in), low = (uint64_t)cursor_int64(&in);

	if (!make_room(ids) || dprintf(ids->fd, "%016" PRIx64 "%016" PRIx64 " %" PRId64 " %s\n",
	                               high, low, since, name) < 0)
		log_warning("cannot write the ID of topic %s to state.dir: %s", name,
		            strerror(errno));
	ids->lines++;
	remember(ids, name, id, since);
}

void topic_ids_set(struct topic_ids *ids, const char *topic, struct uuid id, msec now)
{
	pthread_mutex_lock(&ids->lock);
	const struct topic_id *known = find(ids, topic);
	if (!known || !uuid_equal(known->id, id))
		append(ids, topic, id, known ? now : 0);
	pthread_mutex_unlock(&ids->lock);
}

struct uuid topic_ids_get(struct topic_ids *ids, const char *topic, msec *since)
{
	pthread_mutex_lock(&ids->lock);
	const struct topic_id *known = find(ids, topic);
	struct uuid id = known ? known->id : (struct uuid){0};
	*since = known ? known->since : 0;
	pthread_mutex_unlock(&ids->lock);
	return id;
}
