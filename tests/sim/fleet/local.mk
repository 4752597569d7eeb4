tests_sim_fleet_sim_LDFLAGS = $(SIM_LINK_FLAGS) -Wl,@$(srcdir)/tests/sim/fleet/wrapped
EXTRA_DIST += tests/sim/fleet/wrapped
tests_sim_fleet_sim_SOURCES = $(SIM_FILES) tests/sim/main.c \
	tests/sim/fleet/app.c \
	tests/sim/fleet/balancer.c \
	tests/sim/fleet/connection.c \
	tests/sim/fleet/faults.c \
	tests/sim/fleet/instances.c \
	tests/sim/fleet/limits.c \
	tests/sim/fleet/probes.c \
	tests/sim/fleet/promises.c \
	tests/sim/fleet/scale.c \
	tests/sim/fleet/sim.h \
	tests/sim/fleet/themes.c \
	tests/sim/fleet/traffic.c \
	tests/sim/fleet/world.c

.PHONY: fleet-mutant
fleet-mutant:
	$(LINK_MUTANT) $(tests_sim_fleet_sim_OBJECTS) $(tests_sim_fleet_sim_LDFLAGS) $(LDADD) $(LIBS)
