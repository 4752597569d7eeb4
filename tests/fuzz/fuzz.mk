# The fuzz targets. `./dev fuzz` reads this after the Makefile of a tree that it has configured
# for clang and libFuzzer.
FUZZ_SUPPORT = $(patsubst $(srcdir)/%.c,%.o,$(wildcard $(srcdir)/tests/fuzz/*.c))
# See fuzz.c for the wrappers.
FUZZ_LDFLAGS = -fsanitize=fuzzer -Wl,--wrap=crc32_iscsi,--wrap=crc32_gzip_refl,--wrap=RAND_bytes

# This target stands in for the session around the login.
bin/sasl: proxy/auth/scram.o proxy/session/sasl_server.o
bin/sasl bin/oauth: proxy/auth/oauth.o
bin/sasl bin/oauth: CORE_LIBS += -lcrypto

bin/%: tests/fuzz/targets/%.o $(FUZZ_SUPPORT) proxy/libcore.a protocol/libprotocol.a
	mkdir -p $(@D)
	$(LINK) $(FUZZ_LDFLAGS) $(filter %.o,$^) $(CORE_LDADD) $(LIBS)

# Seeds narrow their options to bytes, and only the linker knows the entry points.
tests/fuzz/%.o: tests/fuzz/%.c
	mkdir -p $(@D)
	$(COMPILE) -Wno-conversion -Wno-missing-prototypes -MMD -MP -c -o $@ $<

.PRECIOUS: tests/fuzz/%.o
-include $(wildcard tests/fuzz/*.d tests/fuzz/targets/*.d)
