/* The byte pipe under a stream. Calls never block, and fail as read(2) and writev(2) do. */
#ifndef PROXY_NET_TRANSPORT_H
#define PROXY_NET_TRANSPORT_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

struct transport {
	const struct transport_ops *ops;
	int fd;
	void *state;
};

struct transport_ops {
	ssize_t (*read)(struct transport *transport, void *to, size_t len);
	ssize_t (*write)(struct transport *transport, const struct iovec *pieces, int count);
	/* Why the last call failed, unless with EAGAIN. EPROTO means that the peer is at fault. */
	const char *(*explain)(const struct transport *transport);
	/* Whether a read would give more, or an error, though the last did not fill its buffer. */
	bool (*pending)(const struct transport *transport);
	/* Whether bytes have left the socket that no read has given yet. */
	bool (*holds_input)(const struct transport *transport);
	/* About how many bytes reads would give now. It errs on the high side. */
	size_t (*unread)(const struct transport *transport);
	/* Tells the peer that nothing more will come. */
	void (*finish)(struct transport *transport);
	void (*close)(struct transport *transport);
};

/* Takes over a connected, non-blocking TCP socket. */
struct transport transport_plain(int fd);

static inline bool transport_is_plain(const struct transport *transport)
{
	return !transport->state;
}

/* Whether the peer has closed or reset, even behind data that is still unread. */
bool transport_peer_closed(const struct transport *transport);
/* While it is corked, the socket sends only full segments. */
void transport_cork(const struct transport *transport, bool is_corked);
/* From now on a close resets the connection, and so does the death of this process. */
void transport_reset_on_close(const struct transport *transport);
/* Takes the socket's pending errno, which a read or write then no longer gets; or 0. */
int transport_take_error(const struct transport *transport);
/* The bytes that have been written and that the peer's TCP has not acknowledged. */
size_t transport_unacked(const struct transport *transport);
/* The bytes that wait in the socket. */
size_t transport_socket_unread(const struct transport *transport);
/* How many bytes the socket is nearly sure to take at once. */
size_t transport_room(const struct transport *transport);

#endif
