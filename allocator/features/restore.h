#pragma once

#include <span>

#include "allocator/supply/supply.h"

namespace repage {

// Gives a pool a region at the very addresses that an earlier process had, so that what that process saved,
// such as a graph, is valid here. The pages under `backed`, which must ascend, become free blocks.
void restore(Section& held, const Supply& supply, const Request& request, Range region, bool small,
             std::span<const Range> backed);

}  // namespace repage
