#include "proxy/net/transport.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/net/descriptors.h"

static ssize_t plain_read(struct transport *transport, void *to, size_t len)
{
	return recv(transport->fd, to, len, 0);
}

static ssize_t plain_write(struct transport *transport, const struct iovec *pieces, int count)
{
	struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = (size_t)count};

	return sendmsg(transport->fd, &message, MSG_NOSIGNAL);
}

static const char *plain_explain(const struct transport *transport)
{
	return strerror(errno);
}

static bool plain_buffers_nothing(const struct transport *transport)
{
	return false;
}

static void plain_finish(struct transport *transport)
{
	shutdown(transport->fd, SHUT_WR);
}

static void plain_close(struct transport *transport)
{
	close(transport->fd);
	descriptors_count(-1);
}

static const struct transport_ops plain_ops = {
    .read = plain_read,
    .write = plain_write,
    .explain = plain_explain,
    .pending = plain_buffers_nothing,
    .holds_input = plain_buffers_nothing,
    .unread = transport_socket_unread,
    .finish = plain_finish,
    .close = plain_close,
};

struct transport transport_plain(int fd)
{
	int on = 1;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	descriptors_count(1);
	return (struct transport){.ops = &plain_ops, .fd = fd};
}

bool transport_peer_closed(const struct transport *transport)
{
	struct pollfd polled = {.fd = transport->fd, .events = POLLRDHUP};

	return poll(&polled, 1, 0) > 0;
}

void transport_cork(const struct transport *transport, bool is_corked)
{
	setsockopt(transport->fd, IPPROTO_TCP, TCP_CORK, &(int){is_corked}, sizeof(int));
}

void transport_reset_on_close(const struct transport *transport)
{
	struct linger at_once = {.l_onoff = 1, .l_linger = 0};

	setsockopt(transport->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

int transport_take_error(const struct transport *transport)
{
	int error = 0;

	getsockopt(transport->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
	return error;
}

static size_t queued(const struct transport *transport, unsigned long queue)
{
	int bytes = 0;

	return ioctl(transport->fd, queue, &bytes) == 0 ? (size_t)bytes : 0;
}

size_t transport_unacked(const struct transport *transport)
{
	return queued(transport, SIOCOUTQ);
}

size_t transport_socket_unread(const struct transport *transport)
{
	return queued(transport, SIOCINQ);
}

/* The kernel counts its own bookkeeping against the buffer's size. */
size_t transport_room(const struct transport *transport)
{
	int size = 0;

	getsockopt(transport->fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof(size)});

	size_t usable = (size_t)size / 4 * 3, taken = queued(transport, SIOCOUTQ);
	return usable > taken ? usable - taken : 0;
}
