proxy_libproxy_a_SOURCES += \
	proxy/ids/archive.c proxy/ids/archive.h \
	proxy/ids/keys.c proxy/ids/keys.h \
	proxy/ids/locator.c proxy/ids/locator.h \
	proxy/ids/recent.c proxy/ids/recent.h \
	proxy/ids/registry.c proxy/ids/registry.h \
	proxy/ids/table.c proxy/ids/table.h
