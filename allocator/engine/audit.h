#pragma once

#include "allocator/features/unspill.h"

namespace repage {

// Has each part check its own invariants, and then checks that the parts agree with each other. Throws
// REPAGE_INTERNAL_ERROR at the first mismatch.
void audit(const Parts& parts, const Unspill& unspill);

}  // namespace repage
