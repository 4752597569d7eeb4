#include "proxy/runtime/id_waiters.h"

#include <utlist.h>

void id_waiters_add(struct id_waiters *waiters, struct id_waiter *waiter)
{
	if (!waiter->waiters)
		DL_APPEND(waiters->first, waiter);
	waiter->waiters = waiters;
	waiters->wants_news = true;
}

void id_waiter_cancel(struct id_waiter *waiter)
{
	if (waiter->waiters)
		DL_DELETE(waiter->waiters->first, waiter);
	waiter->waiters = NULL;
}

static void wake_all(void *argument)
{
	struct id_waiters *waiters = argument;

	for (struct id_waiter *waiter; (waiter = waiters->first);) {
		id_waiter_cancel(waiter);
		waiter->wake(waiter);
	}
}

void id_waiters_notify(struct id_waiters *waiters)
{
	if (atomic_exchange(&waiters->wants_news, false))
		loop_post(waiters->loop, wake_all, waiters);
}
