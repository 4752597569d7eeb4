proxy_libproxy_a_SOURCES += \
	proxy/routing/fetcher.c proxy/routing/fetcher.h \
	proxy/routing/leaders.c proxy/routing/leaders.h \
	proxy/routing/routed_op.c proxy/routing/routed_op.h \
	proxy/routing/router.c proxy/routing/router.h \
	proxy/routing/router_internal.h
