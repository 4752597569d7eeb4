proxy_libproxy_a_SOURCES += \
	proxy/net/address.c proxy/net/address.h \
	proxy/net/conduit.c proxy/net/conduit.h \
	proxy/net/dial.c proxy/net/dial.h \
	proxy/net/loop.c proxy/net/loop.h \
	proxy/net/opening.c proxy/net/opening.h \
	proxy/net/output.c proxy/net/output.h \
	proxy/net/sockets.c proxy/net/sockets.h \
	proxy/net/stream.c proxy/net/stream.h \
	proxy/net/tls.c proxy/net/tls.h \
	proxy/net/transport.c proxy/net/transport.h
