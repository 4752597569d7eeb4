tests_sim_groups_sim_LDADD = $(CORE_LDADD)
tests_sim_groups_sim_SOURCES = $(SIM_FILES) \
	tests/sim/groups/app.c \
	tests/sim/groups/kafka.c \
	tests/sim/groups/promises.c \
	tests/sim/groups/proxy.c \
	tests/sim/groups/sim.h \
	tests/sim/groups/transformer.c \
	tests/sim/groups/world.c

.PHONY: groups-mutant
groups-mutant:
	$(LINK_MUTANT) $(tests_sim_groups_sim_OBJECTS) $(CORE_LDADD) $(LIBS)
