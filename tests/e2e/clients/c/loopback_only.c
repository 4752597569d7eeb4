/*
 * For LD_PRELOAD: a process can connect to no address but IPv4's loopback. Chromium has no flag
 * against its search for a route to a public IPv6 address.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_remote(const void *address, socklen_t length)
{
	struct sockaddr_in ipv4 = {0};

	memcpy(&ipv4, address, length < sizeof(ipv4) ? length : sizeof(ipv4));
	if (ipv4.sin_family == AF_INET)
		return ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
	return ipv4.sin_family == AF_INET6;
}

int connect(int fd, const struct sockaddr *addr, socklen_t len)
{
	if (is_remote(addr, len)) {
		errno = ENETUNREACH;
		return -1;
	}
	return (int)syscall(SYS_connect, fd, addr, len);
}
