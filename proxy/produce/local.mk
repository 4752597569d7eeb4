proxy_libproxy_a_SOURCES += \
	proxy/produce/accounts.c proxy/produce/accounts.h \
	proxy/produce/client.c proxy/produce/client.h \
	proxy/produce/collision.c proxy/produce/collision.h \
	proxy/produce/courier.c proxy/produce/courier.h \
	proxy/produce/identify.c proxy/produce/identify.h \
	proxy/produce/intake.c proxy/produce/intake.h \
	proxy/produce/lane.c proxy/produce/lane.h \
	proxy/produce/logbook.c proxy/produce/logbook.h \
	proxy/produce/name.c proxy/produce/name.h \
	proxy/produce/part.c proxy/produce/part.h \
	proxy/produce/producer_ids.c proxy/produce/producer_ids.h \
	proxy/produce/recovery.c proxy/produce/recovery.h \
	proxy/produce/share.c proxy/produce/share.h \
	proxy/produce/shipment.c proxy/produce/shipment.h \
	proxy/produce/slices.c proxy/produce/slices.h \
	proxy/produce/ticket.c \
	proxy/produce/writer.c proxy/produce/writer.h
