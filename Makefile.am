AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(CORE_CFLAGS) $(IO_CFLAGS) $(CURL_CFLAGS) \
	$(KERBEROS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fno-plt -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers $(EXTRA_CFLAGS)
ARFLAGS = cr
CORE_LDADD = proxy/libcore.a protocol/libprotocol.a $(CORE_LIBS)
LDADD = proxy/libproxy.a $(CORE_LDADD) $(IO_LIBS) $(CURL_LIBS) $(KERBEROS_LIBS)

bin_PROGRAMS = proxy/oncegate
proxy_oncegate_SOURCES = proxy/main.c

# Writes the references of the manual from the tables in the code.
noinst_PROGRAMS = tools/reference
tools_reference_SOURCES = tools/reference.c

noinst_LIBRARIES = protocol/libprotocol.a proxy/libcore.a proxy/libproxy.a

protocol_libprotocol_a_SOURCES = \
	protocol/api.c protocol/api.h \
	protocol/arena.c protocol/arena.h \
	protocol/batch.c protocol/batch.h \
	protocol/codec.c protocol/codec.h \
	protocol/crc32c.c protocol/crc32c.h \
	protocol/errors.c protocol/errors.h \
	protocol/message_set.c protocol/message_set.h \
	protocol/messages/admin.c protocol/messages/admin.h \
	protocol/messages/discovery.c protocol/messages/discovery.h \
	protocol/messages/fetch.c protocol/messages/fetch.h \
	protocol/messages/membership.c protocol/messages/membership.h \
	protocol/messages/offsets.c protocol/messages/offsets.h \
	protocol/messages/produce.c protocol/messages/produce.h \
	protocol/messages/routed.c protocol/messages/routed.h \
	protocol/messages/sasl.c protocol/messages/sasl.h \
	protocol/messages/share.c protocol/messages/share.h \
	protocol/messages/topics.c protocol/messages/topics.h \
	protocol/proxy_header.c protocol/proxy_header.h \
	protocol/schema.c protocol/schema.h \
	protocol/split.c protocol/split.h \
	protocol/wire.c protocol/wire.h

include proxy/local.mk

GENERATED_PAGES = docs/reference.md

.PHONY: references
references: tools/reference$(EXEEXT)
	for page in $(GENERATED_PAGES); do \
		tools/reference markdown <$(srcdir)/$$page >page.tmp && \
		mv page.tmp $(srcdir)/$$page || exit; \
	done

EXTRA_DIST = tests/fixtures

include packaging/local.mk

if HAVE_CRITERION
check_PROGRAMS = tests/unit/unit tests/sim/writes/sim tests/sim/groups/sim \
	tests/sim/outages/sim tests/sim/fleet/sim tests/sim/ids/sim
TESTS = $(check_PROGRAMS)
else
check-local:
	@echo "make check needs Criterion (libcriterion-dev); install it and configure again" >&2; false
endif

tests_unit_unit_CPPFLAGS = $(AM_CPPFLAGS) -DFIXTURES='"$(abs_top_srcdir)/tests/fixtures"'
tests_unit_unit_LDADD = $(LDADD) $(CRITERION_LIBS)
tests_unit_unit_SOURCES = \
	tests/random.h \
	tests/unit/audit.c \
	tests/unit/auth.c \
	tests/unit/batch.c \
	tests/unit/fixture.c tests/unit/fixture.h \
	tests/unit/fetch.c \
	tests/unit/fleet.c \
	tests/unit/forgeries.c \
	tests/unit/gate.c \
	tests/unit/gate_fixture.c tests/unit/gate_fixture.h \
	tests/unit/held_commits.c \
	tests/unit/ids.c \
	tests/unit/journal.c \
	tests/unit/learning.c \
	tests/unit/message_set.c \
	tests/unit/messages.c \
	tests/unit/oauth.c \
	tests/unit/precheck.c \
	tests/unit/retries.c \
	tests/unit/sequences.c \
	tests/unit/support.c tests/unit/support.h \
	tests/unit/counters.c \
	tests/unit/timers.c \
	tests/unit/window.c \
	tests/unit/wire.c \
	tests/unit/sender.c

include tests/sim/local.mk
