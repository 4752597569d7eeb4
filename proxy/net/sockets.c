#include "proxy/net/sockets.h"

#include <errno.h>
#include <event2/util.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Prefers an IPv4 address, since old clients try only that. */
bool bind_address_resolve(struct bind_address *bind_address, const char *host, struct reason *why)
{
	struct resolved found;
	int chosen = 0;

	if (!resolve_now(host, &found, why))
		return fail(why, "cannot listen on %s: %s", host, why->text);
	while (found.items[chosen].any.sa_family != AF_INET && chosen + 1 < found.count)
		chosen++;
	*bind_address = (struct bind_address){host, found.items[chosen]};
	return true;
}

/*
 * A wildcard socket must not stand in for one address: the security checks relied on that address.
 */
bool bind_address_has(const struct bind_address *bind_address,
                      const struct inherited_socket *socket)
{
	struct endpoint own = endpoint_of(&bind_address->address.any);

	return IN6_ARE_ADDR_EQUAL(&own.ip, &socket->at.ip) ||
	       (host_is_wildcard(bind_address->host) &&
	        host_is_wildcard(ip_format(&socket->at.ip).text));
}

bool sockets_inherit(struct sockets *sockets, struct reason *why)
{
	int count = sd_listen_fds(true);

	if (count < 0)
		return fail(why, "cannot take the service manager's sockets: %s", strerror(-count));
	sockets->inherited.items = xcalloc((size_t)count, sizeof(*sockets->inherited.items));
	for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
		struct sockaddr_in6 address = {0};
		socklen_t len = sizeof(address);

		if (sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, true, 0) <= 0 ||
		    getsockname(fd, (struct sockaddr *)&address, &len) != 0 ||
		    evutil_make_socket_nonblocking(fd) != 0)
			return fail(
			    why,
			    "descriptor %d from the service manager is no listening TCP socket; "
			    "use ListenStream= with a port, and Accept=no",
			    fd);
		sockets->inherited.items[sockets->inherited.count++] =
		    (struct inherited_socket){fd, endpoint_of((struct sockaddr *)&address)};
	}
	return true;
}

void sockets_free(struct sockets *sockets)
{
	EACH(socket, sockets->inherited) {
		if (socket->fd >= 0)
			close(socket->fd);
	}
	free(sockets->inherited.items);
}

static int bind_anew(const struct bind_address *bind_address, int port, struct reason *why)
{
	union socket_address address = bind_address->address;
	bool six = address.any.sa_family == AF_INET6;
	int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int on = 1, off = 0;

	*(six ? &address.six.sin6_port : &address.four.sin_port) = htons((uint16_t)port);
	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
	    (!six || setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) == 0) &&
	    bind(fd, &address.any, six ? sizeof(address.six) : sizeof(address.four)) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return fd;
	fail(why, "cannot listen on %s: %s", address_format(bind_address->host, port).text,
	     strerror(errno));
	if (fd >= 0)
		close(fd);
	return -1;
}

int sockets_listen(struct sockets *sockets, const struct bind_address *bind_address, int port,
                   struct reason *why)
{
	const struct inherited_socket *elsewhere = NULL;
	int fd;

	EACH(socket, sockets->inherited) {
		if (socket->fd < 0 || socket->at.port != port)
			continue;
		if (bind_address_has(bind_address, socket)) {
			fd = socket->fd;
			socket->fd = -1;
			return fd;
		}
		elsewhere = socket;
	}
	if ((fd = bind_anew(bind_address, port, why)) < 0 && elsewhere)
		fail(why, "%s; the service manager holds that port on %s, which is another address",
		     why->text, ip_format(&elsewhere->at.ip).text);
	return fd;
}
