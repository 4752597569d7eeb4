tests_sim_outages_sim_LDFLAGS = $(SIM_LINK_FLAGS)
tests_sim_outages_sim_SOURCES = $(SIM_FILES) tests/sim/main.c \
	tests/sim/client.c tests/sim/client.h \
	tests/sim/outages/client.c \
	tests/sim/outages/healthy.c \
	tests/sim/outages/refusals.c \
	tests/sim/outages/sim.h \
	tests/sim/outages/topics.c \
	tests/sim/outages/troubles.c \
	tests/sim/outages/world.c

.PHONY: outages-mutant
outages-mutant:
	$(LINK_MUTANT) $(tests_sim_outages_sim_OBJECTS) $(SIM_LINK_FLAGS) $(LDADD) $(LIBS)
