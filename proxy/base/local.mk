proxy_libcore_a_SOURCES += \
	proxy/base/address.c proxy/base/address.h \
	proxy/base/clock.c proxy/base/clock.h \
	proxy/base/file.c proxy/base/file.h \
	proxy/base/log.c proxy/base/log.h \
	proxy/base/memory.c proxy/base/memory.h \
	proxy/base/table.h \
	proxy/base/util.c proxy/base/util.h
