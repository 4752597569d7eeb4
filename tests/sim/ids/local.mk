tests_sim_ids_sim_LDFLAGS = $(SIM_LINK_FLAGS) -Wl,@$(srcdir)/tests/sim/ids/wrapped
EXTRA_DIST += tests/sim/ids/wrapped
tests_sim_ids_sim_SOURCES = $(SIM_FILES) tests/sim/main.c \
	tests/sim/client.c tests/sim/client.h \
	tests/sim/ids/consumer.c \
	tests/sim/ids/faults.c \
	tests/sim/ids/idempotent.c \
	tests/sim/ids/probes.c \
	tests/sim/ids/read_promises.c \
	tests/sim/ids/script.c \
	tests/sim/ids/sim.h \
	tests/sim/ids/topic.c \
	tests/sim/ids/world.c \
	tests/sim/ids/write_promises.c \
	tests/sim/ids/writer.c

.PHONY: ids-mutant
ids-mutant:
	$(LINK_MUTANT) $(tests_sim_ids_sim_OBJECTS) $(tests_sim_ids_sim_LDFLAGS) $(LDADD) $(LIBS)
