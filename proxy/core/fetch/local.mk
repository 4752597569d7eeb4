proxy_libcore_a_SOURCES += \
	proxy/core/fetch/fetch_op.c proxy/core/fetch/fetch_op.h \
	proxy/core/fetch/partition_index.c proxy/core/fetch/partition_index.h \
	proxy/core/fetch/prefetched.c proxy/core/fetch/prefetched.h \
	proxy/core/fetch/record_filter.c proxy/core/fetch/record_filter.h \
	proxy/core/fetch/repeat_filter.c proxy/core/fetch/repeat_filter.h
