# The fuzz targets, for `./dev fuzz`. They need clang and only part of the proxy, so they are built
# apart from the rest. Run it from the top folder.
OUT = build/fuzz
TARGETS = $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
LIBRARIES = libevent_core inih libxxhash liblz4 libzstd zlib libisal openssl yajl

# The state machines, without the files among them that do I/O.
LEFT_OUT = archive arguments courier handle keeper shipment store transactor
SOURCES = $(filter-out $(addprefix %/,$(LEFT_OUT:=.c)), \
	$(wildcard protocol/*.c protocol/messages/*.c tests/fuzz/*.c \
		$(patsubst %,proxy/%/*.c,base config group ids journal produce retry))) \
	proxy/auth/scram.c proxy/core/fetch/record_filter.c proxy/base/address.c proxy/session/sasl_server.c
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o)

CC = clang
SANITIZE = -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
CPPFLAGS := -D_GNU_SOURCE -I. -MMD -MP $(shell pkg-config --cflags $(LIBRARIES))
CFLAGS = -std=c11 -O1 -gline-tables-only \
	-Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers -Wno-missing-braces
# See fuzz.c for the wrappers.
LDFLAGS = -Wl,--wrap=crc32_iscsi,--wrap=crc32_gzip_refl,--wrap=RAND_bytes
LDLIBS := -lsnappy $(shell pkg-config --libs $(LIBRARIES))

all: $(TARGETS:%=$(OUT)/bin/%)

$(OUT)/bin/%: $(OUT)/tests/fuzz/targets/%.o $(OUT)/library.a
	mkdir -p $(@D)
	$(CC) $(SANITIZE) $(LDFLAGS) -o $@ $(OUT)/tests/fuzz/fuzz.o $^ $(LDLIBS)

$(OUT)/library.a: $(OBJECTS)
	$(RM) $@
	$(AR) cq $@ $^

$(OUT)/%.o: %.c
	mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(SANITIZE) -c -o $@ $<

.SECONDARY:
-include $(OBJECTS:.o=.d) $(TARGETS:%=$(OUT)/tests/fuzz/targets/%.d)
