proxy_libcore_a_SOURCES += \
	proxy/core/journal/journal.c proxy/core/journal/journal.h \
	proxy/core/journal/layout.c proxy/core/journal/layout.h \
	proxy/core/journal/scan.c
