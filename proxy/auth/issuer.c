#include "proxy/auth/issuer.h"

#include <pthread.h>
#include <utlist.h>

#include "proxy/auth/kerberos.h"
#include "proxy/auth/token_source.h"
#include "proxy/base/log.h"

/* A credential that expires sooner than this would hardly outlast its login. */
#define MARGIN (2 * SECOND)
#define RENEWAL_PAUSE_MIN ((msec)250)
/* For a token that does not say when it expires, and for a file, which can change at any time. */
#define RENEWAL_BLIND MINUTE
#define RETRY_MAX (4 * SECOND)
#define UNUSED_AFTER MINUTE
#define STOP_WAIT (2 * SECOND)
#define HOSTS_MAX 1024

/* The token, or the ticket to one host. Only the issuer's thread frees one. */
struct entry {
	char host[HOST_SIZE];
	struct credential credential;
	msec taken_at, tried_at, due;
	msec retry_pause; /* 0 unless the last attempt has failed */
	struct reason error;
	struct entry *next;
};

struct issuer {
	char name[PRINCIPAL_NAME_MAX + 1];
	bool is_kerberos;
	msec timeout;
	pthread_t thread;
	atomic_bool is_stopping;
	msec stopped_at;

	pthread_mutex_t lock; /* for all that follows */
	pthread_cond_t changed;
	bool has_thread, is_removed;
	struct credential_request request;
	struct entry *entries;
	int entry_count;
	msec busy_since; /* 0 between attempts */
};

/* --- Settings --- */

static char *copy_text(const char *text)
{
	return text ? xstrdup(text) : NULL;
}

static struct credential_request copy_request(const struct oauth_config *oauth, const char *secret,
                                              const struct kerberos_config *kerberos)
{
	return (struct credential_request){
	    .oauth = {.url = copy_text(oauth->url),
	              .file = copy_text(oauth->file),
	              .command = copy_text(oauth->command),
	              .client_id = copy_text(oauth->client_id),
	              .secret = copy_text(secret),
	              .scope = copy_text(oauth->scope),
	              .ca = copy_text(oauth->ca)},
	    .kerberos = {.principal = copy_text(kerberos->principal),
	                 .keytab = copy_text(kerberos->keytab),
	                 .service = copy_text(kerberos->service)},
	};
}

static void free_request(struct credential_request *request)
{
	const struct oauth_config *oauth = &request->oauth;
	const struct kerberos_config *kerberos = &request->kerberos;
	char *texts[] = {oauth->url,       oauth->file,      oauth->command, oauth->client_id,
	                 oauth->secret,    oauth->scope,     oauth->ca,      kerberos->principal,
	                 kerberos->keytab, kerberos->service};

	for (size_t i = 0; i < COUNT_OF(texts); i++)
		free_secret(texts[i]);
}

/* --- The thread, which has the lock unless it waits or asks --- */

static struct timespec timespec_of(msec moment)
{
	return (struct timespec){moment / SECOND, moment % SECOND * 1000000};
}

static void wait_for_change(struct issuer *issuer, msec longest)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until =
	    timespec_of(until.tv_sec * SECOND + until.tv_nsec / 1000000 + 1 + MIN(longest, HOUR));
	pthread_cond_clockwait(&issuer->changed, &issuer->lock, CLOCK_MONOTONIC, &until);
}

static const char *noun(const struct issuer *issuer)
{
	return issuer->is_kerberos ? "ticket" : "token";
}

static void note_success(struct issuer *issuer, struct entry *entry, struct credential *fresh,
                         msec now)
{
	msec pause = fresh->expires == NEVER ? RENEWAL_BLIND : (fresh->expires - now) / 2;

	if (entry->retry_pause)
		log_notice("principal %s gets its %s again", issuer->name, noun(issuer));
	log_debug("principal %s has a new %s", issuer->name, noun(issuer));
	credential_free(&entry->credential);
	entry->credential = *fresh;
	entry->retry_pause = 0;
	entry->error = (struct reason){""};
	pause = issuer->request.oauth.file ? MIN(pause, RENEWAL_BLIND) : pause;
	entry->due = MIN(entry->due, now + MAX(pause, RENEWAL_PAUSE_MIN));
}

static void note_failure(struct issuer *issuer, struct entry *entry, const struct reason *why,
                         msec now)
{
	bool is_known = false;

	for (const struct entry *each = issuer->entries; each; each = each->next)
		is_known |= strcmp(each->error.text, why->text) == 0;
	if (!is_known && !issuer->is_stopping)
		log_error("principal %s gets no %s, and will keep trying: %s", issuer->name,
		          noun(issuer), why->text);
	entry->error = *why;
	entry->retry_pause = MIN(MAX(entry->retry_pause * 2, RENEWAL_PAUSE_MIN), RETRY_MAX);
	entry->due = MIN(entry->due, now + entry->retry_pause);
}

/* A reload during the attempt makes the entry due again, which the result must not undo. */
static void renew(struct issuer *issuer, struct entry *entry)
{
	const struct credential_request *latest = &issuer->request;
	struct credential_request request =
	    copy_request(&latest->oauth, latest->oauth.secret, &latest->kerberos);
	struct credential fresh = {0};
	struct reason why;

	request.host = entry->host;
	request.timeout = issuer->timeout;
	request.is_cancelled = &issuer->is_stopping;
	entry->tried_at = issuer->busy_since = clock_now();
	entry->due = NEVER;
	pthread_mutex_unlock(&issuer->lock);

	bool ok =
	    (issuer->is_kerberos ? kerberos_get_ticket : token_source_get)(&request, &fresh, &why);
	free_request(&request);

	pthread_mutex_lock(&issuer->lock);
	issuer->busy_since = 0;
	if (ok)
		note_success(issuer, entry, &fresh, clock_now());
	else
		note_failure(issuer, entry, &why, clock_now());
}

static void remove_entry(struct issuer *issuer, struct entry *entry)
{
	LL_DELETE(issuer->entries, entry);
	issuer->entry_count--;
	credential_free(&entry->credential);
	free(entry);
}

/* A broker that has gone for good may have taken its Kerberos name with it. */
static bool is_unused(const struct issuer *issuer, const struct entry *entry, msec now)
{
	bool is_dead =
	    issuer->is_kerberos && entry->retry_pause && now >= entry->credential.expires;

	return now - entry->taken_at > UNUSED_AFTER && (issuer->is_removed || is_dead);
}

static void *run(void *argument)
{
	struct issuer *issuer = argument;

	pthread_mutex_lock(&issuer->lock);
	while (!issuer->is_stopping) {
		struct entry *first = issuer->entries;
		msec now = clock_now();

		for (struct entry *each = first; each; each = each->next)
			first = each->due < first->due ? each : first;
		if (!first || now < first->due) {
			wait_for_change(issuer, first ? first->due - now : HOUR);
		} else if (is_unused(issuer, first, now)) {
			remove_entry(issuer, first);
		} else {
			renew(issuer, first);
		}
	}
	pthread_mutex_unlock(&issuer->lock);
	return NULL;
}

/* --- The other threads --- */

struct issuer *issuer_new(const struct principal_config *principal, msec timeout)
{
	if (!mechanism_is(principal->access.mechanism, WITH_TOKEN | WITH_KEYTAB))
		return NULL;

	struct issuer *issuer = xcalloc(1, sizeof(*issuer));
	memcpy(issuer->name, principal->name, sizeof(issuer->name));
	issuer->is_kerberos = principal->access.mechanism == MECHANISM_GSSAPI;
	issuer->timeout = timeout;
	pthread_mutex_init(&issuer->lock, NULL);
	pthread_cond_init(&issuer->changed, NULL);
	issuer_renew(issuer, principal);
	return issuer;
}

void issuer_renew(struct issuer *issuer, const struct principal_config *principal)
{
	if (!issuer)
		return;
	pthread_mutex_lock(&issuer->lock);
	issuer->is_removed = !principal;
	if (principal) {
		free_request(&issuer->request);
		issuer->request = copy_request(&principal->access.oauth, principal->password,
		                               &principal->access.kerberos);
		for (struct entry *entry = issuer->entries; entry; entry = entry->next)
			entry->due = 0;
		pthread_cond_signal(&issuer->changed);
	}
	pthread_mutex_unlock(&issuer->lock);
}

static struct entry *find_entry(const struct issuer *issuer, const char *host)
{
	struct entry *entry = issuer->entries;

	while (entry && issuer->is_kerberos && strcmp(entry->host, host) != 0)
		entry = entry->next;
	return entry;
}

static struct entry *add_entry(struct issuer *issuer, const char *host, struct reason *why)
{
	int error = issuer->has_thread ? 0 : pthread_create(&issuer->thread, NULL, run, issuer);

	if (error) {
		fail(why, "cannot start a thread to get a %s: %s", noun(issuer), strerror(error));
		return NULL;
	}
	if (!issuer->has_thread)
		pthread_setname_np(issuer->thread, "oncegate-issuer");
	issuer->has_thread = true;
	if (issuer->entry_count == HOSTS_MAX) {
		fail(why, "there are tickets for %d hosts already", HOSTS_MAX);
		return NULL;
	}

	struct entry *entry = xcalloc(1, sizeof(*entry));
	snprintf(entry->host, sizeof(entry->host), "%s", host);
	LL_APPEND(issuer->entries, entry);
	issuer->entry_count++;
	pthread_cond_signal(&issuer->changed);
	return entry;
}

static enum issued take_from(const struct issuer *issuer, struct entry *entry,
                             struct credential *credential, struct reason *why)
{
	const struct credential *own = &entry->credential;

	entry->taken_at = clock_now();
	if (own->secret && entry->taken_at < own->expires - MARGIN) {
		*credential = *own;
		credential->secret = memcpy(xcalloc(1, own->len + 1), own->secret, own->len);
		credential->service = copy_text(own->service);
		return ISSUED;
	}
	if (entry->retry_pause)
		*why = entry->error;
	else if (own->secret && !issuer->busy_since)
		fail(why, "the newest %s is about to expire", noun(issuer));
	else
		fail(why, "the %s is slow to come", issuer->is_kerberos ? "KDC's ticket" : "token");
	return entry->retry_pause && !own->secret ? ISSUE_FAILED : ISSUE_AWAITED;
}

enum issued issuer_take(struct issuer *issuer, const char *host, struct credential *credential,
                        struct reason *why)
{
	pthread_mutex_lock(&issuer->lock);

	struct entry *entry = find_entry(issuer, host);
	entry = entry ? entry : add_entry(issuer, host, why);

	enum issued issued = entry ? take_from(issuer, entry, credential, why) : ISSUE_FAILED;
	pthread_mutex_unlock(&issuer->lock);
	return issued;
}

void issuer_note_refusal(struct issuer *issuer, const char *host)
{
	if (!issuer)
		return;
	pthread_mutex_lock(&issuer->lock);

	struct entry *entry = find_entry(issuer, host);
	if (entry)
		entry->due = MIN(entry->due, entry->tried_at + RETRY_MAX);
	pthread_cond_signal(&issuer->changed);
	pthread_mutex_unlock(&issuer->lock);
}

bool issuer_is_failing(struct issuer *issuer, msec now)
{
	if (!issuer)
		return false;
	pthread_mutex_lock(&issuer->lock);

	bool is_failing = issuer->busy_since && now - issuer->busy_since > issuer->timeout;
	for (const struct entry *entry = issuer->entries; entry; entry = entry->next)
		is_failing |= entry->retry_pause > 0;
	is_failing &= !issuer->is_removed;
	pthread_mutex_unlock(&issuer->lock);
	return is_failing;
}

void issuer_stop(struct issuer *issuer)
{
	if (!issuer)
		return;
	pthread_mutex_lock(&issuer->lock);
	issuer->is_stopping = true;
	issuer->stopped_at = clock_wall();
	pthread_cond_signal(&issuer->changed);
	pthread_mutex_unlock(&issuer->lock);
}

void issuer_free(struct issuer *issuer)
{
	if (!issuer)
		return;

	struct timespec until = timespec_of(issuer->stopped_at + STOP_WAIT);
	if (issuer->has_thread && pthread_timedjoin_np(issuer->thread, NULL, &until) != 0) {
		pthread_detach(issuer->thread);
		return;
	}
	while (issuer->entries)
		remove_entry(issuer, issuer->entries);
	free_request(&issuer->request);
	pthread_cond_destroy(&issuer->changed);
	pthread_mutex_destroy(&issuer->lock);
	free(issuer);
}
