#pragma once

// What a program does to a pool as a whole, apart from sleep.

#include "allocator/features/sleep.h"

namespace repage {

void destroy_pool(Section& held, Sleep& sleep, repage_pool* handle);
// Waits for the device, if that gives back the memory of a destroyed pool.
void drop_destroyed_pools(Section& held);
void set_pool_flag(Parts& parts, repage_pool* handle, repage_fw_pool_flag flag, bool on);
// Maps the minimum at once, and releases what is idle beyond the cap.
void set_limits(Section& held, const Supply& supply, repage_pool* handle, const Limits& limits);

}  // namespace repage
