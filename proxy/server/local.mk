proxy_libproxy_a_SOURCES += \
	proxy/server/holdings.c proxy/server/holdings.h \
	proxy/server/lookout.c proxy/server/lookout.h \
	proxy/server/process.c proxy/server/process.h \
	proxy/server/reload.c proxy/server/reload.h \
	proxy/server/server.c proxy/server/server.h
