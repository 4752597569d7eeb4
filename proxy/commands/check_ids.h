/* For --check --connect: whether the topics with message.id suit their settings. */
#ifndef PROXY_COMMANDS_CHECK_IDS_H
#define PROXY_COMMANDS_CHECK_IDS_H

#include "proxy/cluster/upstream.h"

/* Prints what it finds. `follows` says that this principal reads the topics for their IDs. */
bool check_ids(struct upstream *upstream, bool follows);

#endif
