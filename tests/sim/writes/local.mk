tests_sim_writes_sim_LDFLAGS = $(SIM_LINK_FLAGS) -Wl,@$(srcdir)/tests/sim/writes/wrapped
EXTRA_DIST += tests/sim/writes/wrapped
tests_sim_writes_sim_SOURCES = $(SIM_FILES) tests/sim/main.c \
	tests/sim/writes/app.c \
	tests/sim/writes/changes.c \
	tests/sim/writes/connection.c \
	tests/sim/writes/faults.c \
	tests/sim/writes/limits.c \
	tests/sim/writes/pool.c \
	tests/sim/writes/probes.c \
	tests/sim/writes/promises.c \
	tests/sim/writes/sim.h \
	tests/sim/writes/themes.c \
	tests/sim/writes/topic.c \
	tests/sim/writes/world.c

.PHONY: writes-mutant
writes-mutant:
	$(LINK_MUTANT) $(tests_sim_writes_sim_OBJECTS) $(tests_sim_writes_sim_LDFLAGS) $(LDADD) $(LIBS)
