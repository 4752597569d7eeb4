# The wrappers let the simulator kill the proxy between any two writes to the journal.
tests_sim_writes_sim_LDFLAGS = \
	-Wl,--wrap=journal_put_batch,--wrap=journal_free_slot,--wrap=journal_append,--wrap=journal_set_acked
tests_sim_writes_sim_LDADD = $(CORE_LDADD)
tests_sim_writes_sim_SOURCES = $(ENGINE) \
	tests/sim/writes/app.c \
	tests/sim/writes/changes.c \
	tests/sim/writes/cluster.c \
	tests/sim/writes/faults.c \
	tests/sim/writes/pool.c \
	tests/sim/writes/promises.c \
	tests/sim/writes/proxy.c \
	tests/sim/writes/sim.h \
	tests/sim/writes/world.c

.PHONY: writes-mutant
writes-mutant:
	$(LINK_MUTANT) $(tests_sim_writes_sim_OBJECTS) $(tests_sim_writes_sim_LDFLAGS) $(CORE_LDADD) $(LIBS)
