/* The workloads' batches have a few bytes, which would never be worth a request of their own. */
#include "proxy/core/produce/window.h"

#include "tests/sim/engine.h"
#include "tests/sim/system/system.h"

WRAPPED(window_pays);

bool __wrap_window_pays(size_t bytes)
{
	return has_wide_windows() ? bytes > 0 : __real_window_pays(bytes);
}
