#pragma once

// Creating, ending, filling and emptying pools.

#include <string_view>

#include "allocator/device/core.h"

namespace repage {

Pool& create_pool(Core& core, const repage_fw_pool_options& options, std::string_view name, size_t budget);
void destroy_pool(Core& core, Pool& pool);
void set_pool_flag(Core& core, Pool& pool, repage_fw_pool_flag flag, bool on);

void prewarm(Core& core, Lock& lock, Pool& pool, size_t bytes);
// Waits for what is pending, then releases idle memory beyond `keep` bytes.
void trim(Core& core, size_t keep);
void drop_dead_pools(Core& core);
void forget_stream(Core& core, void* stream);

// Gives everything back to the driver, and owes every pool's source its farewells. Throws if the device
// cannot be waited for, with nothing changed.
void tear_down(Core& core);

}  // namespace repage
