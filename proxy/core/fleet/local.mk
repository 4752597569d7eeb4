proxy_libcore_a_SOURCES += \
	proxy/core/fleet/claims.c proxy/core/fleet/claims.h \
	proxy/core/fleet/formats.c proxy/core/fleet/formats.h \
	proxy/core/fleet/recovered_batch.c proxy/core/fleet/recovered_batch.h \
	proxy/core/fleet/shard_map.c proxy/core/fleet/shard_map.h \
	proxy/core/fleet/takeover.c proxy/core/fleet/takeover.h
