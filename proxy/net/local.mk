proxy_libproxy_a_SOURCES += \
	proxy/net/descriptors.c proxy/net/descriptors.h \
	proxy/net/dial.c proxy/net/dial.h \
	proxy/net/handshake.c proxy/net/handshake.h \
	proxy/net/input_memory.c proxy/net/input_memory.h \
	proxy/net/library_memory.c proxy/net/library_memory.h \
	proxy/net/loop.c proxy/net/loop.h \
	proxy/net/output.c proxy/net/output.h \
	proxy/net/resolv_conf.c proxy/net/resolv_conf.h \
	proxy/net/resolver.c proxy/net/resolver.h \
	proxy/net/sockets.c proxy/net/sockets.h \
	proxy/net/splice.c proxy/net/splice.h \
	proxy/net/stream.c proxy/net/stream.h \
	proxy/net/tls.c proxy/net/tls.h \
	proxy/net/transport.c proxy/net/transport.h
