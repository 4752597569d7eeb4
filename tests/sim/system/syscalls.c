/* The proxy's calls on sockets. A pipe and an eventfd are sockets without a peer. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "tests/sim/system/system.h"

/* The real descriptors, of the state files, are below this. */
#define FIRST_FD 100

WRAPPED(socket);
WRAPPED(listen);
WRAPPED(recv);
WRAPPED(read);
WRAPPED(sendmsg);
WRAPPED(splice);
WRAPPED(shutdown);
WRAPPED(close);
WRAPPED(ioctl);
WRAPPED(fcntl);
WRAPPED(getsockopt);
WRAPPED(setsockopt);
WRAPPED(pipe2);
WRAPPED(eventfd);
WRAPPED(eventfd_read);
WRAPPED(eventfd_write);
WRAPPED(getrlimit);
WRAPPED(setrlimit);
/* The C library declares the addresses of these as unions, and the first argument of poll() as
 * write-only. */
int __wrap_poll(struct pollfd *polled, nfds_t count, int timeout);
int __wrap_bind(int fd, const struct sockaddr_in *address, socklen_t len);
int __wrap_connect(int fd, const struct sockaddr_in *address, socklen_t len);
int __wrap_accept4(int fd, struct sockaddr_in *address, socklen_t *len, int flags);

/* --- Descriptors --- */

static int failure(int error)
{
	errno = error;
	return -1;
}

struct socket *descriptor_find(const struct process *process, int fd)
{
	return fd >= FIRST_FD && fd - FIRST_FD < process->descriptor_count
	           ? process->descriptors[fd - FIRST_FD]
	           : NULL;
}

static struct socket *socket_at(int fd)
{
	return must(descriptor_find(current, fd));
}

static void grow_descriptors(struct process *process)
{
	int count = 2 * process->descriptor_count + 32;
	struct socket **grown = world_alloc((size_t)count * sizeof(struct socket *));

	for (int i = 0; i < process->descriptor_count; i++)
		grown[i] = process->descriptors[i];
	free((void *)process->descriptors);
	process->descriptors = grown;
	process->descriptor_count = count;
}

static int descriptor_new(struct socket *socket)
{
	for (int i = current->first_free; i < current->descriptor_limit; i++) {
		if (i == current->descriptor_count)
			grow_descriptors(current);
		if (!current->descriptors[i]) {
			socket->opener = current->life;
			current->first_free = i + 1;
			current->descriptors[i] = socket;
			return FIRST_FD + i;
		}
	}
	return failure(EMFILE);
}

void descriptors_close(struct process *process)
{
	process->first_free = 0;
	for (int i = 0; i < process->descriptor_count; i++) {
		if (process->descriptors[i])
			socket_close(process->descriptors[i]);
		process->descriptors[i] = NULL;
	}
}

int __wrap_close(int fd)
{
	if (fd < FIRST_FD) {
		files_forget(current, fd);
		return __real_close(fd);
	}
	socket_close(socket_at(fd));
	current->descriptors[fd - FIRST_FD] = NULL;
	current->first_free = MIN(current->first_free, fd - FIRST_FD);
	return 0;
}

int __wrap_getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
	limit->rlim_cur = limit->rlim_max = (rlim_t)current->descriptor_limit;
	return 0;
}

int __wrap_setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return 0;
}

int __wrap_fcntl(int fd, int command, ...)
{
	return 0;
}

/* --- Connections --- */

static struct socket_name name_of(const struct sockaddr_in *address)
{
	return (struct socket_name){ntohl(address->sin_addr.s_addr), ntohs(address->sin_port)};
}

int __wrap_socket(int family, int type, int protocol)
{
	return descriptor_new(socket_new(current->ip));
}

int __wrap_bind(int fd, const struct sockaddr_in *address, socklen_t len)
{
	return socket_listen(socket_at(fd), name_of(address)) ? 0 : failure(EADDRINUSE);
}

int __wrap_listen(int fd, int backlog)
{
	return 0;
}

int __wrap_connect(int fd, const struct sockaddr_in *address, socklen_t len)
{
	socket_connect(socket_at(fd), name_of(address));
	return failure(EINPROGRESS);
}

int __wrap_accept4(int fd, struct sockaddr_in *address, socklen_t *len, int flags)
{
	struct socket *listener = socket_at(fd), *socket = listener->backlog;
	int accepted = socket ? descriptor_new(socket) : failure(EAGAIN);

	if (accepted < 0)
		return -1;
	LL_DELETE(listener->backlog, socket);
	*address = (struct sockaddr_in){.sin_family = AF_INET,
	                                .sin_port = htons((uint16_t)socket->peer->name.port),
	                                .sin_addr = {htonl(socket->peer->name.ip)}};
	*len = sizeof(*address);
	return accepted;
}

int __wrap_shutdown(int fd, int how)
{
	socket_finish(socket_at(fd));
	return 0;
}

static int take_error(struct socket *socket)
{
	int error = socket->error;

	socket->error = 0;
	return error;
}

int __wrap_getsockopt(int fd, int level, int option, void *value, socklen_t *len)
{
	*(int *)value = option == SO_SNDBUF ? (int)SOCKET_BUFFER : take_error(socket_at(fd));
	return 0;
}

/* Linux enlarges a socket's buffer to hold as much as SO_RCVLOWAT waits for. */
int __wrap_setsockopt(int fd, int level, int option, const void *value, socklen_t len)
{
	struct socket *socket = socket_at(fd);
	const int *bytes = value;

	if (level == SOL_SOCKET && option == SO_LINGER)
		socket->resets_on_close = ((const struct linger *)value)->l_onoff;
	if (level != SOL_SOCKET || option != SO_RCVLOWAT)
		return 0;
	socket->low_water = (size_t)*bytes;
	socket->window = MAX(socket->window, socket->low_water);
	socket_consume(socket, 0);
	events_note(socket);
	return 0;
}

int __wrap_poll(struct pollfd *polled, nfds_t count, int timeout)
{
	polled->revents = socket_has_ended(socket_at(polled->fd)) ? POLLRDHUP : 0;
	return polled->revents != 0;
}

int __wrap_ioctl(int fd, unsigned long request, ...)
{
	const struct socket *socket = socket_at(fd);
	va_list args;

	va_start(args, request);
	*va_arg(args, int *) =
	    (int)(request == SIOCOUTQ ? socket->unsent.to - socket->unsent.from + socket->in_transit
	                              : socket_unread(socket).len);
	va_end(args);
	return 0;
}

/* --- Bytes --- */

/* What a read returns if there are no bytes. */
static ssize_t read_nothing(struct socket *socket)
{
	if (socket->error && !socket->peer_finished)
		return failure(take_error(socket));
	return socket_has_ended(socket) ? 0 : failure(EAGAIN);
}

/* How much a write can take, or its failure. */
static ssize_t room_to_write(struct socket *socket)
{
	if (socket->is_reset || socket->is_finishing)
		return failure(socket->error ? take_error(socket) : EPIPE);
	return socket_room(socket) > 0 ? (ssize_t)socket_room(socket) : failure(EAGAIN);
}

ssize_t __wrap_recv(int fd, void *to, size_t len, int flags)
{
	struct socket *socket = socket_at(fd);
	struct span bytes = socket_unread(socket);

	if (bytes.len == 0)
		return read_nothing(socket);
	len = MIN(len, bytes.len);
	memcpy(to, bytes.data, len);
	if (!(flags & MSG_PEEK))
		socket_consume(socket, len);
	return (ssize_t)len;
}

ssize_t __wrap_read(int fd, void *to, size_t len)
{
	return __wrap_recv(fd, to, len, 0);
}

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct socket *socket = socket_at(fd);
	ssize_t room = room_to_write(socket), sent = 0;

	for (size_t i = 0; i < message->msg_iovlen && sent < room; i++) {
		const struct iovec *piece = &message->msg_iov[i];
		size_t len = MIN(piece->iov_len, (size_t)(room - sent));

		socket_write(socket, (struct span){piece->iov_base, len});
		sent += (ssize_t)len;
	}
	process_may_die();
	return room < 0 ? -1 : sent;
}

ssize_t __wrap_splice(int from_fd, loff_t *from_offset, int to_fd, loff_t *to_offset, size_t len,
                      unsigned flags)
{
	struct socket *from = socket_at(from_fd), *to = socket_at(to_fd);
	struct span bytes = socket_unread(from);
	ssize_t room = to->peer ? room_to_write(to) : (ssize_t)len;

	if (bytes.len == 0)
		return read_nothing(from);
	if (room < 0)
		return -1;
	bytes.len = MIN(MIN(bytes.len, len), (size_t)room);
	(to->peer ? socket_write : socket_deliver)(to, bytes);
	socket_consume(from, bytes.len);
	return (ssize_t)bytes.len;
}

int __wrap_pipe2(int fds[2], int flags)
{
	fds[0] = descriptor_new(socket_new(current->ip));
	fds[1] = descriptor_new(socket_at(fds[0]));
	return 0;
}

int __wrap_eventfd(unsigned count, int flags)
{
	return descriptor_new(socket_new(current->ip));
}

int __wrap_eventfd_read(int fd, eventfd_t *count)
{
	*count = socket_unread(socket_at(fd)).len;
	socket_consume(socket_at(fd), *count);
	return 0;
}

int __wrap_eventfd_write(int fd, eventfd_t count)
{
	socket_deliver(socket_at(fd), span_of("."));
	return 0;
}
