# What `make install` and `make dist` carry besides the program.

# Folders go in whole, so that no new page, example or test is forgotten.
EXTRA_DIST += conf dev docs examples packaging/debian pyproject.toml \
	tests/bench tests/e2e tests/fuzz tests/tsan \
	packaging/Dockerfile packaging/Dockerfile.dockerignore \
	packaging/oncegate.8.scd packaging/oncegate.ini.5.scd.in \
	packaging/oncegate.service.in
CLEANFILES = packaging/oncegate.service packaging/oncegate.ini.5.scd $(man_MANS)

dist-hook:
	find $(distdir) \( -name __pycache__ -o -name node_modules \) -prune -exec rm -rf {} +

# --- The manual and the examples ---

SINK = examples/postgres-sink
manualdir = $(docdir)/docs
examplesdir = $(docdir)/examples
dist_doc_DATA = README.md LICENSE
dist_examples_DATA = examples/haproxy.cfg packaging/fleet.yaml packaging/sidecar.yaml
nobase_doc_DATA = $(SINK)/README.md $(SINK)/oncegate.ini $(SINK)/requirements.txt $(SINK)/sink.py

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(manualdir)/internals' '$(DESTDIR)$(examplesdir)'
	$(INSTALL_DATA) $(srcdir)/docs/*.* '$(DESTDIR)$(manualdir)'
	$(INSTALL_DATA) $(srcdir)/docs/internals/*.* '$(DESTDIR)$(manualdir)/internals'
	$(INSTALL_DATA) $(srcdir)/conf/*.* '$(DESTDIR)$(examplesdir)'

uninstall-local:
	for file in $(srcdir)/docs/*.*; do rm -f '$(DESTDIR)$(manualdir)'/$${file##*/}; done
	for file in $(srcdir)/docs/internals/*.*; do \
		rm -f '$(DESTDIR)$(manualdir)'/internals/$${file##*/}; \
	done
	for file in $(srcdir)/conf/*.*; do rm -f '$(DESTDIR)$(examplesdir)'/$${file##*/}; done

# --- Man pages ---

if HAVE_SCDOC
man_MANS = packaging/oncegate.8 packaging/oncegate.ini.5
endif

MAN_FROM_SCD = $(AM_V_GEN)$(MKDIR_P) packaging && $(SCDOC) <$? >$@.tmp && mv $@.tmp $@

packaging/oncegate.8: packaging/oncegate.8.scd
	$(MAN_FROM_SCD)

packaging/oncegate.ini.5: packaging/oncegate.ini.5.scd
	$(MAN_FROM_SCD)

# The option table takes the place of the line @KEYS@.
packaging/oncegate.ini.5.scd: packaging/oncegate.ini.5.scd.in tools/reference$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) packaging && \
		tools/reference scdoc <$(srcdir)/packaging/oncegate.ini.5.scd.in >$@.tmp && mv $@.tmp $@

# --- systemd ---

unitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
unit_DATA = packaging/oncegate.service
dist_unit_DATA = packaging/oncegate.socket
dist_sysusers_DATA = packaging/sysusers/oncegate.conf

packaging/oncegate.service: packaging/oncegate.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) packaging && \
		sed -e 's|[@]bindir@|$(bindir)|' -e 's|[@]sysconfdir@|$(sysconfdir)|' \
		$(srcdir)/packaging/oncegate.service.in >$@
