/* The half of a gate that runs its tasks and ends its transactions. Only gate.c includes this. */
#ifndef PROXY_GROUP_TRANSACTION_H
#define PROXY_GROUP_TRANSACTION_H

#include "proxy/group/gate.h"

msec transaction_step(struct gate *gate, msec now);

/* In gate.c. Dooms the open transaction, and has every member rejoin. */
void gate_close(struct gate *gate, const char *why);

#endif
