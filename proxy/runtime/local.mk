proxy_libproxy_a_SOURCES += \
	proxy/runtime/followed_topic.c \
	proxy/runtime/follower.c proxy/runtime/follower.h \
	proxy/runtime/follower_admin.c \
	proxy/runtime/follower_conn.c \
	proxy/runtime/follower_internal.h \
	proxy/runtime/gate_io.c proxy/runtime/gate_io.h \
	proxy/runtime/gate_table.c proxy/runtime/gate_table.h \
	proxy/runtime/id_waiters.c proxy/runtime/id_waiters.h \
	proxy/runtime/produce_encode.c proxy/runtime/produce_encode.h \
	proxy/runtime/producer_conn.c proxy/runtime/producer_conn.h \
	proxy/runtime/producer_id_request.c proxy/runtime/producer_id_request.h \
	proxy/runtime/producer_io.c proxy/runtime/producer_io.h \
	proxy/runtime/producer_log_lines.c proxy/runtime/producer_log_lines.h \
	proxy/runtime/producer_stats.c proxy/runtime/producer_stats.h \
	proxy/runtime/producer_table.c proxy/runtime/producer_table.h \
	proxy/runtime/takeover_io.c proxy/runtime/takeover_io.h \
	proxy/runtime/term.c proxy/runtime/term.h \
	proxy/runtime/txn_rdkafka.c proxy/runtime/txn_rdkafka.h \
	proxy/runtime/txn_thread.c proxy/runtime/txn_thread.h
