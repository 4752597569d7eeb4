proxy_libproxy_a_SOURCES += \
	proxy/base/clock.c proxy/base/clock.h \
	proxy/base/clock_file.c proxy/base/clock_file.h \
	proxy/base/file.c proxy/base/file.h \
	proxy/base/log.c proxy/base/log.h \
	proxy/base/memory.c proxy/base/memory.h \
	proxy/base/state.c proxy/base/state.h \
	proxy/base/table.h \
	proxy/base/util.c proxy/base/util.h
