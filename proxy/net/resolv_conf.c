#include "proxy/net/resolv_conf.h"

#include <event2/util.h>
#include <nss.h>
#include <pthread.h>
#include <resolv.h>
#include <stdlib.h>

#include "proxy/base/file.h"
#include "proxy/net/resolver.h"

#define BLANKS " \t\r"

/* A server may have a port. glibc keeps those of IPv6 apart, and frees them with the thread. */
static void add_server(res_state state, const char *text)
{
	union socket_address address;
	int len = sizeof(address);

	if (state->nscount == MAXNS || evutil_parse_sockaddr_port(text, &address.any, &len) != 0)
		return;

	bool six = address.any.sa_family == AF_INET6;
	in_port_t *port = six ? &address.six.sin6_port : &address.four.sin_port;
	int index = state->nscount++;

	*port = *port ? *port : htons(NAMESERVER_PORT);
	state->nsaddr_list[index] = six ? (struct sockaddr_in){0} : address.four;
	if (!six)
		return;
	free(state->_u._ext.nsaddrs[index]);
	state->_u._ext.nsaddrs[index] =
	    memcpy(xcalloc(1, sizeof(address.six)), &address.six, sizeof(address.six));
}

static void set_search_list(res_state state, char **words)
{
	char *to = state->defdname, *end = to + sizeof(state->defdname);
	const char *domain;
	int count = 0;

	while (count < MAXDNSRCH && (domain = strtok_r(NULL, BLANKS, words)) &&
	       strlen(domain) < (size_t)(end - to)) {
		state->dnsrch[count++] = to;
		to = mempcpy(to, domain, strlen(domain) + 1);
	}
	state->dnsrch[count] = NULL;
}

static bool read_option(const char *word, const char *name, int least, int most, int *value)
{
	if (strncmp(word, name, strlen(name)) != 0)
		return false;

	long number = strtol(word + strlen(name), NULL, 10);
	*value = (int)MIN(MAX(number, least), most);
	return true;
}

static void set_option(res_state state, const char *word)
{
	int ndots;

	read_option(word, "timeout:", 1, RES_MAXRETRANS, &state->retrans);
	read_option(word, "attempts:", 1, RES_MAXRETRY, &state->retry);
	if (read_option(word, "ndots:", 0, RES_MAXNDOTS, &ndots))
		state->ndots = (unsigned)ndots & RES_MAXNDOTS;
	if (strcmp(word, "rotate") == 0)
		state->options |= RES_ROTATE;
	if (strcmp(word, "use-vc") == 0)
		state->options |= RES_USEVC;
}

static void read_line(res_state state, char *line)
{
	char *words;
	const char *word;

	line[strcspn(line, "#;")] = '\0';

	const char *key = strtok_r(line, BLANKS, &words);
	if (!key)
		return;
	if (strcmp(key, "search") == 0 || strcmp(key, "domain") == 0)
		set_search_list(state, &words);
	if (strcmp(key, "nameserver") == 0 && (word = strtok_r(NULL, BLANKS, &words)))
		add_server(state, word);
	while (strcmp(key, "options") == 0 && (word = strtok_r(NULL, BLANKS, &words)))
		set_option(state, word);
}

/* Another source in nsswitch.conf, or nscd, would answer without the file's servers. */
static void use_only_hosts_and_dns(void)
{
	__nss_configure_lookup("hosts", "files dns");
}

/* As with the system's own file, one that is missing or has no server means this machine's. */
void resolv_conf_use(const char *path)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	res_state state = &_res;
	struct reason ignored;

	if (strcmp(path, _PATH_RESCONF) == 0)
		return;
	pthread_once(&once, use_only_hosts_and_dns);
	res_init();
	state->options = RES_INIT | RES_DEFAULT | RES_NORELOAD;
	state->retrans = RES_TIMEOUT;
	state->retry = RES_DFLRETRY;
	state->ndots = 1;
	state->dnsrch[0] = NULL;
	state->defdname[0] = '\0';
	state->nscount = 0;

	char *text = file_read_text(path, &ignored), *rest = text;
	while (rest)
		read_line(state, strsep(&rest, "\n"));
	free(text);
	if (state->nscount == 0)
		add_server(state, "127.0.0.1");
}
