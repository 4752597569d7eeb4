tests_sim_groups_sim_LDFLAGS = $(SIM_LINK_FLAGS) -Wl,@$(srcdir)/tests/sim/groups/wrapped
EXTRA_DIST += tests/sim/groups/wrapped
tests_sim_groups_sim_SOURCES = $(SIM_FILES) tests/sim/main.c \
	tests/sim/groups/app.c \
	tests/sim/groups/connection.c \
	tests/sim/groups/consumer.c \
	tests/sim/groups/copier.c \
	tests/sim/groups/faults.c \
	tests/sim/groups/fleet.c \
	tests/sim/groups/messages.c \
	tests/sim/groups/probes.c \
	tests/sim/groups/promises.c \
	tests/sim/groups/scenarios.c \
	tests/sim/groups/sim.h \
	tests/sim/groups/topics.c \
	tests/sim/groups/transactions.c \
	tests/sim/groups/transformer.c \
	tests/sim/groups/txn_thread.c \
	tests/sim/groups/world.c

.PHONY: groups-mutant
groups-mutant:
	$(LINK_MUTANT) $(tests_sim_groups_sim_OBJECTS) $(tests_sim_groups_sim_LDFLAGS) $(LDADD) $(LIBS)
