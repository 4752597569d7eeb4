oncegate(8)

# NAME

oncegate - Kafka proxy that gives legacy clients idempotent writes

# SYNOPSIS

*oncegate* *--brokers* _HOST:PORT_[,...] [_FLAGS_]

*oncegate* *--config* _FILE_ [*--check* [*--connect*]] [_FLAGS_]

*oncegate status* [*--fleet*] [*--json*] [_HOST:PORT_ | *--config* _FILE_]

*oncegate advise* [*--fleet*] [*--json*] [_HOST:PORT_ | *--config* _FILE_]

*oncegate audit* {*--brokers* _HOST:PORT_[,...] | *--config* _FILE_} [_FLAGS_] _TOPIC_...

*oncegate add-user* _FILE_ _NAME_

# DESCRIPTION

*oncegate* stands between Kafka and clients that cannot be changed. Their
records reach the brokers with a producer ID and sequence numbers, and their own
retries are recognised and written once. Old protocol versions and message
formats are translated, and an app that reads, writes and commits can be given
transactions. Consumers and admin tools work through the same address.

Clients bootstrap from the listener's port. Broker _N_ is served on that port +
1 + _N_, unless *broker.ports* maps it.

The proxy stays in the foreground, and logs to standard error.

# OPTIONS

*-c*, *--config* _FILE_
	Read the settings from _FILE_; see *oncegate.ini*(5). Flags override it.

*--check*
	Check the settings and the files that they name, print them as they were
	understood, and exit.

*--connect*
	With *--check*, also log in to the cluster, and print its brokers and
	their ports.

*--brokers* _HOST:PORT_[,...]
	Some of the brokers, of Kafka 2.8 or later.

*--listen* _HOST:PORT_
	The clients' bootstrap address. The default is 127.0.0.1:19092.

*--advertised-host* _HOST_
	The host that clients are given for every broker.

*--state-dir* _DIR_
	The folder for the journal and other state. Each instance needs its own.

*--dedup* *on*|*observe*
	With *observe*, retries are counted, and written all the same.

*-h*, *--help*
	List all flags, and all keys of the file with their defaults.

*-V*, *--version*
	Print the version.

# COMMANDS

*status* [*--fleet*] [*--json*] [_HOST:PORT_ | *--config* _FILE_]
	Show a running proxy's brokers, stuck partitions, groups and clients. It
	asks the address of *admin.listen*: the one given, the one in _FILE_, or
	127.0.0.1:19404. That address also serves _/metrics_, _/healthz_ and
	_/readyz_. *--fleet* adds the clients of the fleet's other members.

*advise* [*--fleet*] [*--json*] [_HOST:PORT_ | *--config* _FILE_]
	Say for each app whether it is protected, may duplicate or may lose
	records, with the evidence and a config section to paste. It asks a
	running proxy, as *status* does.

*audit* {*--brokers* _HOST:PORT_[,...] | *--config* _FILE_} [_FLAGS_] _TOPIC_...
	Read the topics straight from the brokers, count their retries and other
	repeats, and name the setting that would have stopped them. It changes
	nothing, and needs no running proxy. TLS and SASL come from _FILE_. The
	exit status is 1 if a topic could not be read whole.

	*--since* _DURATION_ begins that long ago, such as 1h. *--id* _SOURCE_
	also counts repeated IDs, and takes what *message.id* takes. *--memory*
	_SIZE_ changes the memory cap from 256MiB. *--json* prints one JSON object.

*add-user* _FILE_ _NAME_
	Read a password, and add the user to _FILE_ or change the password there.
	_FILE_ is what *sasl.users.file* names.

# SIGNALS

*SIGHUP*
	Reload certificates, credentials, users, rules, groups, listeners and the
	log level. Only a listener that is removed or replaced closes its
	connections. If anything is wrong, nothing changes. The log names the
	changes that need a restart.

*SIGTERM*, *SIGINT*
	Answer the requests that were read, wait at most *drain.timeout* for open
	writes, and exit. A second signal stops the proxy at once; the next start
	sends what was still open.

# ENVIRONMENT

*XDG_STATE_HOME*
	The default state folder is _oncegate_ in it, or else in
	_~/.local/state_.

*NOTIFY_SOCKET*, *LISTEN_FDS*, *LISTEN_PID*, *WATCHDOG_USEC*
	Set by systemd, for readiness, socket activation and its watchdog.

# FILES

_/etc/oncegate/oncegate.ini_
	The settings of _oncegate.service_.

_/etc/oncegate/environment_
	Variables for *${NAME}* in those settings, if it exists.

_/var/lib/oncegate_
	Its state folder. The journal there holds recent records in the clear.
	Never restore it from a copy.

# EXIT STATUS

0 on success, 1 for a failure at run time, 2 for wrong flags or settings.

# EXAMPLES

Count the duplicates that a topic got in the last day:

```
oncegate audit --brokers kafka1:9092 --since 1d orders
```

Count what the proxy would absorb, without dropping anything:

```
oncegate --brokers kafka1:9092 --dedup observe
```

# SEE ALSO

*oncegate.ini*(5), and the manual in _/usr/share/doc/oncegate_
