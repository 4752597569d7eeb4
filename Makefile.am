AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers $(EXTRA_CFLAGS)
ARFLAGS = cr
LDADD = proxy/libproxy.a protocol/libprotocol.a $(DEPS_LIBS)

bin_PROGRAMS = proxy/oncegate
proxy_oncegate_SOURCES = proxy/main.c

# Writes the references of the manual from the tables in the code.
noinst_PROGRAMS = tools/reference
tools_reference_SOURCES = tools/reference.c

noinst_LIBRARIES = protocol/libprotocol.a proxy/libproxy.a

protocol_libprotocol_a_SOURCES = \
	protocol/api.c protocol/api.h \
	protocol/arena.c protocol/arena.h \
	protocol/batch.c protocol/batch.h \
	protocol/codec.c protocol/codec.h \
	protocol/errors.c protocol/errors.h \
	protocol/message_set.c protocol/message_set.h \
	protocol/messages/admin.c protocol/messages/admin.h \
	protocol/messages/discovery.c protocol/messages/discovery.h \
	protocol/messages/fetch.c protocol/messages/fetch.h \
	protocol/messages/membership.c protocol/messages/membership.h \
	protocol/messages/offsets.c protocol/messages/offsets.h \
	protocol/messages/produce.c protocol/messages/produce.h \
	protocol/messages/sasl.c protocol/messages/sasl.h \
	protocol/messages/topics.c protocol/messages/topics.h \
	protocol/proxy_header.c protocol/proxy_header.h \
	protocol/schema.c protocol/schema.h \
	protocol/wire.c protocol/wire.h

proxy_libproxy_a_SOURCES = \
	proxy/admin/admin.c proxy/admin/admin.h \
	proxy/admin/census.c proxy/admin/census.h \
	proxy/admin/fleet.c proxy/admin/fleet.h \
	proxy/admin/metrics.c proxy/admin/metrics.h \
	proxy/admin/overview.c proxy/admin/overview.h \
	proxy/admin/roll_call.c proxy/admin/roll_call.h \
	proxy/admin/status.c proxy/admin/status.h \
	proxy/admin/tally.c proxy/admin/tally.h \
	proxy/auth/certificates.c proxy/auth/certificates.h \
	proxy/auth/hasher.c proxy/auth/hasher.h \
	proxy/auth/keyring.c proxy/auth/keyring.h \
	proxy/auth/scram.c proxy/auth/scram.h \
	proxy/auth/users.c proxy/auth/users.h \
	proxy/base/clock.c proxy/base/clock.h \
	proxy/base/file.c proxy/base/file.h \
	proxy/base/log.c proxy/base/log.h \
	proxy/base/memory.c proxy/base/memory.h \
	proxy/base/state.c proxy/base/state.h \
	proxy/base/table.h \
	proxy/base/util.c proxy/base/util.h \
	proxy/cluster/coordinator.c proxy/cluster/coordinator.h \
	proxy/cluster/directory.c proxy/cluster/directory.h \
	proxy/cluster/link.c proxy/cluster/link.h \
	proxy/cluster/login.c proxy/cluster/login.h \
	proxy/cluster/topology.c proxy/cluster/topology.h \
	proxy/cluster/upstream.h \
	proxy/commands/add_user.c proxy/commands/add_user.h \
	proxy/commands/probe.c proxy/commands/probe.h \
	proxy/commands/status.c proxy/commands/status.h \
	proxy/commands/tables.c proxy/commands/tables.h \
	proxy/config/arguments.c proxy/config/arguments.h \
	proxy/config/changes.c proxy/config/changes.h \
	proxy/config/config.c proxy/config/config.h \
	proxy/config/edition.c proxy/config/edition.h \
	proxy/config/file.c proxy/config/file.h \
	proxy/config/groups.c proxy/config/groups.h \
	proxy/config/help.c proxy/config/help.h \
	proxy/config/options.c proxy/config/options.h \
	proxy/config/security.c proxy/config/security.h \
	proxy/config/values.c proxy/config/values.h \
	proxy/fetch/finder.c proxy/fetch/finder.h \
	proxy/fetch/reading.c proxy/fetch/reading.h \
	proxy/fetch/sieve.c proxy/fetch/sieve.h \
	proxy/group/berth.c proxy/group/berth.h \
	proxy/group/gate.c proxy/group/gate.h \
	proxy/group/halves.h \
	proxy/group/handle.c proxy/group/handle.h \
	proxy/group/holder.c proxy/group/holder.h \
	proxy/group/inputs.c proxy/group/inputs.h \
	proxy/group/keeper.c proxy/group/keeper.h \
	proxy/group/questions.c \
	proxy/group/roster.c proxy/group/roster.h \
	proxy/group/trace.c proxy/group/trace.h \
	proxy/group/transaction.c \
	proxy/group/transactor.c proxy/group/transactor.h \
	proxy/ids/archive.c proxy/ids/archive.h \
	proxy/ids/locator.c proxy/ids/locator.h \
	proxy/ids/registry.c proxy/ids/registry.h \
	proxy/ids/table.c proxy/ids/table.h \
	proxy/journal/journal.c proxy/journal/journal.h \
	proxy/journal/layout.c proxy/journal/layout.h \
	proxy/journal/store.c proxy/journal/store.h \
	proxy/journal/survey.c \
	proxy/net/address.c proxy/net/address.h \
	proxy/net/conduit.c proxy/net/conduit.h \
	proxy/net/dial.c proxy/net/dial.h \
	proxy/net/loop.c proxy/net/loop.h \
	proxy/net/opening.c proxy/net/opening.h \
	proxy/net/output.c proxy/net/output.h \
	proxy/net/sockets.c proxy/net/sockets.h \
	proxy/net/stream.c proxy/net/stream.h \
	proxy/net/tls.c proxy/net/tls.h \
	proxy/net/transport.c proxy/net/transport.h \
	proxy/produce/accounts.c proxy/produce/accounts.h \
	proxy/produce/client.c proxy/produce/client.h \
	proxy/produce/courier.c proxy/produce/courier.h \
	proxy/produce/identify.c proxy/produce/identify.h \
	proxy/produce/intake.c proxy/produce/intake.h \
	proxy/produce/lane.c proxy/produce/lane.h \
	proxy/produce/logbook.c proxy/produce/logbook.h \
	proxy/produce/name.c proxy/produce/name.h \
	proxy/produce/part.c proxy/produce/part.h \
	proxy/produce/recovery.c proxy/produce/recovery.h \
	proxy/produce/share.c proxy/produce/share.h \
	proxy/produce/shipment.c proxy/produce/shipment.h \
	proxy/produce/slices.c proxy/produce/slices.h \
	proxy/produce/ticket.c \
	proxy/produce/writer.c proxy/produce/writer.h \
	proxy/retry/index.c proxy/retry/index.h \
	proxy/retry/latest.c proxy/retry/latest.h \
	proxy/retry/ledger.c proxy/retry/ledger.h \
	proxy/retry/match.c proxy/retry/match.h \
	proxy/retry/run.h \
	proxy/server/holdings.c proxy/server/holdings.h \
	proxy/server/lookout.c proxy/server/lookout.h \
	proxy/server/process.c proxy/server/process.h \
	proxy/server/reload.c proxy/server/reload.h \
	proxy/server/server.c proxy/server/server.h \
	proxy/session/addresses.c proxy/session/addresses.h \
	proxy/session/admission.c proxy/session/admission.h \
	proxy/session/branch.c proxy/session/branch.h \
	proxy/session/committing.c proxy/session/committing.h \
	proxy/session/entrance.c proxy/session/entrance.h \
	proxy/session/exchange.c \
	proxy/session/fetching.c proxy/session/fetching.h \
	proxy/session/forward.c proxy/session/forward.h \
	proxy/session/inventory.c proxy/session/inventory.h \
	proxy/session/linking.c proxy/session/linking.h \
	proxy/session/listing.c proxy/session/listing.h \
	proxy/session/old_requests.c proxy/session/old_requests.h \
	proxy/session/ports.c proxy/session/ports.h \
	proxy/session/producing.c proxy/session/producing.h \
	proxy/session/session.c proxy/session/session.h \
	proxy/session/versions.c proxy/session/versions.h \
	proxy/session/worker.c proxy/session/worker.h

GENERATED_PAGES = docs/configuration.md docs/metrics.md

.PHONY: references
references: tools/reference$(EXEEXT)
	for page in $(GENERATED_PAGES); do \
		tools/reference markdown <$(srcdir)/$$page >page.tmp && \
		mv page.tmp $(srcdir)/$$page || exit; \
	done

EXTRA_DIST = tests/fixtures/alerts-test.yml tests/fixtures/journal-format-1 tests/fixtures/ids-format-1

include packaging/local.mk

if HAVE_CRITERION
check_PROGRAMS = tests/unit/unit tests/sim/writes/sim tests/sim/groups/sim
TESTS = $(check_PROGRAMS)
else
check-local:
	@echo "make check needs Criterion (libcriterion-dev); install it and configure again" >&2; false
endif

tests_unit_unit_CPPFLAGS = $(AM_CPPFLAGS) -DFIXTURES='"$(abs_top_srcdir)/tests/fixtures"'
tests_unit_unit_LDADD = $(LDADD) $(CRITERION_LIBS)
tests_unit_unit_SOURCES = \
	tests/random.h \
	tests/unit/auth.c \
	tests/unit/batch.c \
	tests/unit/bench.c tests/unit/bench.h \
	tests/unit/fetch.c \
	tests/unit/forgeries.c \
	tests/unit/gate.c \
	tests/unit/gate_bench.c tests/unit/gate_bench.h \
	tests/unit/held_commits.c \
	tests/unit/ids.c \
	tests/unit/journal.c \
	tests/unit/message_set.c \
	tests/unit/messages.c \
	tests/unit/retries.c \
	tests/unit/support.c tests/unit/support.h \
	tests/unit/tallies.c \
	tests/unit/wire.c \
	tests/unit/writer.c

STAGE = tests/sim/main.c tests/sim/stage.c tests/sim/stage.h

tests_sim_groups_sim_SOURCES = $(STAGE) \
	tests/sim/groups/app.c \
	tests/sim/groups/kafka.c \
	tests/sim/groups/proxy.c \
	tests/sim/groups/sim.h \
	tests/sim/groups/transformer.c \
	tests/sim/groups/world.c

# The wrappers let the simulator kill the proxy between any two writes to the journal.
tests_sim_writes_sim_LDFLAGS = \
	-Wl,--wrap=journal_hold,--wrap=journal_release,--wrap=journal_append,--wrap=journal_mark
tests_sim_writes_sim_SOURCES = $(STAGE) \
	tests/sim/writes/app.c \
	tests/sim/writes/cluster.c \
	tests/sim/writes/faults.c \
	tests/sim/writes/promises.c \
	tests/sim/writes/proxy.c \
	tests/sim/writes/sim.h \
	tests/sim/writes/world.c
