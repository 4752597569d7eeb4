/* Counts what libevent and OpenSSL allocate as the memory of connections, which nearly all is. */
#ifndef PROXY_NET_LIBRARY_MEMORY_H
#define PROXY_NET_LIBRARY_MEMORY_H

/* Call each before the library's first use. Later calls do nothing. */
void library_memory_count_libevent(void);
void library_memory_count_openssl(void);

#endif
