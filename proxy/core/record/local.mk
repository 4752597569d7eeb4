proxy_libcore_a_SOURCES += \
	proxy/core/record/client_key.c proxy/core/record/client_key.h \
	proxy/core/record/heap_size.h \
	proxy/core/record/record_set.c proxy/core/record/record_set.h
