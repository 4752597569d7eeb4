proxy_libcore_a_SOURCES += \
	proxy/core/ids/followed_partition.c proxy/core/ids/followed_partition.h \
	proxy/core/ids/id_extract.c proxy/core/ids/id_extract.h \
	proxy/core/ids/id_index.c proxy/core/ids/id_index.h \
	proxy/core/ids/id_table.c proxy/core/ids/id_table.h \
	proxy/core/ids/key_markers.c proxy/core/ids/key_markers.h \
	proxy/core/ids/log_index.c proxy/core/ids/log_index.h \
	proxy/core/ids/log_progress.c proxy/core/ids/log_progress.h \
	proxy/core/ids/recent_cache.c proxy/core/ids/recent_cache.h
