AC_INIT([oncegate], [0.1.0])
AC_CONFIG_SRCDIR([proxy/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([CORE], [libisal libxxhash inih liblz4 libzstd zlib yajl >= 2])
PKG_CHECK_MODULES([IO],
    [libevent_core >= 2.1 libevent_extra libsystemd rdkafka >= 2.0.2 openssl >= 3.0])
AC_CHECK_LIB([snappy], [snappy_compress], [], [AC_MSG_ERROR([libsnappy is missing])])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash is missing])])
AC_CHECK_DECL([ini_max_line], [],
    [AC_MSG_ERROR([inih must be built with its run-time options, as Debian builds it])],
    [#include <ini.h>])

AC_DEFUN([OPTIONAL_LIBRARY], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $4])], [], [with_$1=check])
    found=0
    AS_IF([test "$with_$1" != no], [PKG_CHECK_MODULES([$2], [$3], [found=1],
        [AS_IF([test "$with_$1" = yes], [AC_MSG_ERROR([$3 is missing])])])])
    AC_DEFINE_UNQUOTED([HAVE_$2], [$found], [1 for $4, or else 0.])])
OPTIONAL_LIBRARY([curl], [CURL], [libcurl], [OAuth token endpoints])
OPTIONAL_LIBRARY([kerberos], [KERBEROS], [mit-krb5-gssapi mit-krb5], [GSSAPI logins])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

AC_CHECK_PROG([SCDOC], [scdoc], [scdoc])
AM_CONDITIONAL([HAVE_SCDOC], [test -n "$SCDOC"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [EXTRA_CFLAGS="-Werror"])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
    [EXTRA_CFLAGS="$EXTRA_CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all"
     EXTRA_CFLAGS="$EXTRA_CFLAGS -fno-omit-frame-pointer"])
AC_SUBST([EXTRA_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
