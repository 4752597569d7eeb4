#include "proxy/commands/add_user.h"

#include <openssl/evp.h>
#include <unistd.h>

#include "proxy/auth/users.h"

#define PASSWORD_MAX 1000

static bool read_password(char password[PASSWORD_MAX + 2], struct reason *why)
{
	if (isatty(STDIN_FILENO) ? EVP_read_pw_string(password, PASSWORD_MAX, "Password: ", 1) != 0
	                         : !fgets(password, PASSWORD_MAX + 2, stdin))
		return fail(why, "no password was given");
	password[strcspn(password, "\r\n")] = '\0';
	return (*password && strlen(password) <= PASSWORD_MAX) ||
	       fail(why, "a password has 1 to %d bytes", PASSWORD_MAX);
}

bool add_user(const char *path, const char *name, struct reason *why)
{
	char password[PASSWORD_MAX + 2];
	bool ok = read_password(password, why) && users_add(path, name, span_of(password), why);

	explicit_bzero(password, sizeof(password));
	return ok;
}
