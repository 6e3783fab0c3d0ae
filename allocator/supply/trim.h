#pragma once

#include "allocator/supply/supply.h"

namespace repage {

// Gives idle memory beyond `keep` bytes back to the driver. It waits only if memory can then be released.
void trim(Section& held, const Supply& supply, size_t keep);
// The part of that which needs no wait. It runs inside a DriverScope and outside any capture.
void release_unused(Parts& parts, size_t keep);

}  // namespace repage
