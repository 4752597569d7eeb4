/* The admin port's page: the advice, the fleet's members and the last hour's absorbed duplicates.
 */
#ifndef PROXY_ADMIN_PAGE_H
#define PROXY_ADMIN_PAGE_H

#include "proxy/admin/overview.h"

/* The page has no scripts and loads nothing, and this tells the browser to allow neither. */
#define PAGE_POLICY                                                                                \
	"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

void page_write(const struct overview *view, FILE *out);

#endif
