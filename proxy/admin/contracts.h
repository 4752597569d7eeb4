/* For commit = observe: whether an app keeps the rules of commit = transaction, and of trace. */
#ifndef PROXY_ADMIN_CONTRACTS_H
#define PROXY_ADMIN_CONTRACTS_H

#include "proxy/admin/advice.h"

/* Sets the app's two contracts if its group is observed, and adds the evidence for them. */
void contracts_judge(struct app *app, const struct config *config);
/* NULL for CONTRACT_NOT_OBSERVED. */
const char *contract_name(enum contract contract);
/* What rules commit = transaction out for the app, however it commits; or NULL. */
const char *transaction_obstacle(const struct app *app);

#endif
