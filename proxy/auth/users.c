#include "proxy/auth/users.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/table.h"

#define HEADING "# oncegate users, format "
#define FORMAT "1"
#define SALT_SIZE 24
#define BLANKS " \t\r\n"

struct user {
	char name[USER_NAME_MAX + 1];
	struct scram_secret secrets[MECHANISM_SCRAM_512 + 1]; /* those that it lacks have no salt */
	UT_hash_handle hh;
};

struct users {
	struct user *by_name;
	uint8_t decoy_key[SCRAM_KEY_MAX];
};

static struct user *find(const struct users *users, const char *name)
{
	struct user *user;

	HASH_FIND_STR(users->by_name, name, user);
	return user;
}

static bool read_secrets(struct users *users, struct user *user, char **rest, struct reason *why)
{
	struct scram_secret secret;

	for (const char *word; (word = strtok_r(NULL, BLANKS, rest)) && *word != '#';) {
		if (!scram_secret_read(span_of(word), &secret))
			return fail(why, "that is not a password hash; write the line with "
			                 "\"oncegate add-user\"");
		user->secrets[secret.salt.mechanism] = user->secrets[MECHANISM_PLAIN] = secret;
		/* The decoy key must be secret, and the same after a restart. */
		if (user == users->by_name)
			memcpy(users->decoy_key, secret.keys.server, sizeof(users->decoy_key));
	}
	return user->secrets[MECHANISM_PLAIN].salt.len > 0 ||
	       fail(why, "expected a name and its password hashes");
}

static bool read_line(struct users *users, char *line, struct reason *why)
{
	bool is_newer = strncmp(line, HEADING, strlen(HEADING)) == 0 &&
	                strtol(line + strlen(HEADING), NULL, 10) != 1;
	char *rest, *name = strtok_r(line, BLANKS, &rest);

	if (is_newer)
		return fail(why, "the file is from a newer oncegate");
	if (!name || *name == '#')
		return true;
	if (strlen(name) > USER_NAME_MAX || find(users, name))
		return fail(why, "the name is too long, or is there twice");

	struct user *user = xcalloc(1, sizeof(*user));
	snprintf(user->name, sizeof(user->name), "%s", name);
	HASH_ADD_STR(users->by_name, name, user);
	return read_secrets(users, user, &rest, why);
}

struct users *users_load(const char *path, struct reason *why)
{
	char *text = file_read_text(path, why), *rest = text;
	struct users *users = text ? xcalloc(1, sizeof(*users)) : NULL;

	for (int number = 1; users && rest; number++) {
		if (read_line(users, strsep(&rest, "\n"), why))
			continue;
		fail(why, "%s:%d: %s", path, number, why->text);
		users_free(users);
		users = NULL;
	}
	free(text);
	return users;
}

void users_free(struct users *users)
{
	if (users)
		HASH_DESTROY(users->by_name, free);
	free(users);
}

bool users_has(const struct users *users, const char *name)
{
	return find(users, name);
}

struct scram_secret users_secret(const struct users *users, const char *name,
                                 enum mechanism mechanism)
{
	const struct user *user = find(users, name);
	struct scram_secret decoy = {
	    .salt = {.mechanism = mechanism == MECHANISM_PLAIN ? MECHANISM_SCRAM_512 : mechanism,
	             .iterations = SCRAM_ITERATIONS_MIN,
	             .len = SALT_SIZE}};

	must(HMAC(mechanism == MECHANISM_SCRAM_256 ? EVP_sha256() : EVP_sha512(), users->decoy_key,
	          sizeof(users->decoy_key), (const uint8_t *)name, strlen(name), decoy.salt.bytes,
	          NULL));
	return user && user->secrets[mechanism].salt.len > 0 ? user->secrets[mechanism] : decoy;
}

static void write_user(const char *name, struct span password, struct sink *out)
{
	sink_put(out, name, strlen(name));
	for (enum mechanism mechanism = MECHANISM_SCRAM_256; mechanism <= MECHANISM_SCRAM_512;
	     mechanism++) {
		struct scram_secret secret = {.salt = {.mechanism = mechanism,
		                                       .iterations = SCRAM_ITERATIONS_MIN,
		                                       .len = SALT_SIZE}};

		must(RAND_bytes(secret.salt.bytes, SALT_SIZE) == 1 ? out : NULL);
		scram_derive(&secret, password);
		sink_int8(out, ' ');
		scram_secret_write(&secret, out);
	}
	sink_int8(out, '\n');
}

static void copy_others(char *text, const char *name, struct sink *out)
{
	for (const char *line; (line = strsep(&text, "\n")) && (text || *line);) {
		const char *word = line + strspn(line, BLANKS);

		if (span_equal((struct span){(const uint8_t *)word, strcspn(word, BLANKS)},
		               span_of(name)))
			continue;
		sink_put(out, line, strlen(line));
		sink_int8(out, '\n');
	}
}

bool users_add(const char *path, const char *name, struct span password, struct reason *why)
{
	bool is_new = access(path, F_OK) != 0 && errno == ENOENT;
	struct users *users = is_new ? NULL : users_load(path, why);
	char *text = is_new ? xstrdup(HEADING FORMAT) : users ? file_read_text(path, why) : NULL;
	struct sink out = {0};
	bool ok = text;

	if (ok && (!*name || *name == '#' || strlen(name) > USER_NAME_MAX || strpbrk(name, BLANKS)))
		ok = fail(why, "a name has 1 to %d bytes, no blanks, and no \"#\" in front",
		          USER_NAME_MAX);
	if (ok) {
		copy_others(text, name, &out);
		write_user(name, password, &out);
		ok = out.failed ? fail(why, "out of memory")
		                : file_replace(path, sink_span(&out), why);
	}
	sink_free(&out);
	free(text);
	users_free(users);
	return ok;
}
