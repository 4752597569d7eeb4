/* Makes the system's resolver follow another file than /etc/resolv.conf, which it cannot read. */
#ifndef PROXY_NET_RESOLV_CONF_H
#define PROXY_NET_RESOLV_CONF_H

/* Holds for the calling thread, which must be new. It does nothing for the system's own file. */
void resolv_conf_use(const char *path);

#endif
