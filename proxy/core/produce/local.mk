proxy_libcore_a_SOURCES += \
	proxy/core/produce/journal_codec.c proxy/core/produce/journal_codec.h \
	proxy/core/produce/journal_recovery.c proxy/core/produce/journal_recovery.h \
	proxy/core/produce/message_id.c proxy/core/produce/message_id.h \
	proxy/core/produce/partition_marks.c proxy/core/produce/partition_marks.h \
	proxy/core/produce/partition_queue.c proxy/core/produce/partition_queue.h \
	proxy/core/produce/partition_write.c proxy/core/produce/partition_write.h \
	proxy/core/produce/precheck.c proxy/core/produce/precheck.h \
	proxy/core/produce/produce_op.c \
	proxy/core/produce/producer.c proxy/core/produce/producer.h \
	proxy/core/produce/producer_id_collision.c proxy/core/produce/producer_id_collision.h \
	proxy/core/produce/producer_ids.c proxy/core/produce/producer_ids.h \
	proxy/core/produce/refusal.c proxy/core/produce/refusal.h \
	proxy/core/produce/sender.c proxy/core/produce/sender.h \
	proxy/core/produce/sender_internal.h \
	proxy/core/produce/sender_queues.c \
	proxy/core/produce/sender_stuck.c \
	proxy/core/produce/sequences.c proxy/core/produce/sequences.h \
	proxy/core/produce/shedder.c proxy/core/produce/shedder.h \
	proxy/core/produce/split.c proxy/core/produce/split.h \
	proxy/core/produce/validate.c proxy/core/produce/validate.h \
	proxy/core/produce/window.c proxy/core/produce/window.h
