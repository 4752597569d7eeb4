# Each workload is a program: the proxy's own libraries, under the system and before the model Kafka.
# An object of the simulator's takes the place of the one in libproxy.a that has the same functions.
SIM_FILES = \
	tests/sim/engine.c tests/sim/engine.h \
	tests/sim/kafka/broker.c \
	tests/sim/kafka/coordinator.c tests/sim/kafka/coordinator.h \
	tests/sim/kafka/fetch.c \
	tests/sim/kafka/kafka.h \
	tests/sim/kafka/metadata.c \
	tests/sim/kafka/offsets.c \
	tests/sim/kafka/produce.c \
	tests/sim/kafka/replicas.c \
	tests/sim/kafka/transactions.c \
	tests/sim/system/event.c \
	tests/sim/system/files.c \
	tests/sim/system/fleet_key.c \
	tests/sim/system/heap.c \
	tests/sim/system/process.c \
	tests/sim/system/syscalls.c \
	tests/sim/system/system.h \
	tests/sim/system/tcp.c tests/sim/system/tcp.h \
	tests/sim/system/thread.c \
	tests/sim/system/window.c
SIM_LINK_FLAGS = -Wl,@$(srcdir)/tests/sim/system/wrapped -Wl,-T,$(srcdir)/tests/sim/system/statics.ld
EXTRA_DIST += tests/sim/system/wrapped tests/sim/system/statics.ld

# Makes the program MUTANT, in which MUTANT.c takes the place of its original in the libraries.
LINK_MUTANT = $(COMPILE) -w -O0 -g0 -c -o $(MUTANT).o $(MUTANT).c && \
	$(CCLD) $(AM_CFLAGS) -s -o $(MUTANT) $(MUTANT).o

include tests/sim/fleet/local.mk
include tests/sim/groups/local.mk
include tests/sim/ids/local.mk
include tests/sim/kafka/local.mk
include tests/sim/outages/local.mk
include tests/sim/writes/local.mk
