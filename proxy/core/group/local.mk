proxy_libcore_a_SOURCES += \
	proxy/core/group/abort_check.c proxy/core/group/abort_check.h \
	proxy/core/group/assignment.c proxy/core/group/assignment.h \
	proxy/core/group/cadence.c proxy/core/group/cadence.h \
	proxy/core/group/epochs.c proxy/core/group/epochs.h \
	proxy/core/group/fallback.c proxy/core/group/fallback.h \
	proxy/core/group/gate.c proxy/core/group/gate.h \
	proxy/core/group/gate_internal.h \
	proxy/core/group/held_commits.c proxy/core/group/held_commits.h \
	proxy/core/group/held_mode.c \
	proxy/core/group/held_partition.c proxy/core/group/held_partition.h \
	proxy/core/group/manual.c proxy/core/group/manual.h \
	proxy/core/group/members.c proxy/core/group/members.h \
	proxy/core/group/membership.c \
	proxy/core/group/offset_gaps.c proxy/core/group/offset_gaps.h \
	proxy/core/group/offset_requests.c \
	proxy/core/group/output_ratio.c proxy/core/group/output_ratio.h \
	proxy/core/group/outputs.c \
	proxy/core/group/seeks.c proxy/core/group/seeks.h \
	proxy/core/group/trace.c proxy/core/group/trace.h \
	proxy/core/group/transaction.c \
	proxy/core/group/txn_commit.c \
	proxy/core/group/txn_mode.c
