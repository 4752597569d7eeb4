proxy_libproxy_a_SOURCES += \
	proxy/group/abort_check.c proxy/group/abort_check.h \
	proxy/group/berth.c proxy/group/berth.h \
	proxy/group/cadence.c proxy/group/cadence.h \
	proxy/group/fallback.c proxy/group/fallback.h \
	proxy/group/gate.c proxy/group/gate.h \
	proxy/group/halves.h \
	proxy/group/handle.c proxy/group/handle.h \
	proxy/group/holder.c proxy/group/holder.h \
	proxy/group/inputs.c proxy/group/inputs.h \
	proxy/group/keeper.c proxy/group/keeper.h \
	proxy/group/outputs.c \
	proxy/group/questions.c \
	proxy/group/roster.c proxy/group/roster.h \
	proxy/group/trace.c proxy/group/trace.h \
	proxy/group/transaction.c \
	proxy/group/transactor.c proxy/group/transactor.h
