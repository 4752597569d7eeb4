proxy_libproxy_a_SOURCES += \
	proxy/session/addresses.c proxy/session/addresses.h \
	proxy/session/admission.c proxy/session/admission.h \
	proxy/session/branch.c proxy/session/branch.h \
	proxy/session/committing.c proxy/session/committing.h \
	proxy/session/entrance.c proxy/session/entrance.h \
	proxy/session/exchange.c \
	proxy/session/fetching.c proxy/session/fetching.h \
	proxy/session/forward.c proxy/session/forward.h \
	proxy/session/inventory.c proxy/session/inventory.h \
	proxy/session/key_reader.c proxy/session/key_reader.h \
	proxy/session/library.c proxy/session/library.h \
	proxy/session/linking.c proxy/session/linking.h \
	proxy/session/listing.c proxy/session/listing.h \
	proxy/session/old_requests.c proxy/session/old_requests.h \
	proxy/session/peer.c proxy/session/peer.h \
	proxy/session/ports.c proxy/session/ports.h \
	proxy/session/producing.c proxy/session/producing.h \
	proxy/session/session.c proxy/session/session.h \
	proxy/session/versions.c proxy/session/versions.h \
	proxy/session/worker.c proxy/session/worker.h
