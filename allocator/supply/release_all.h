#pragma once

#include <functional>

#include "allocator/supply/section.h"

namespace repage {

// Gives all of an allocator's memory and addresses back to the driver, for good. `let_go` is called first,
// once nothing can fail any more, for those that have mappings of their own.
void release_all(Section& held, const std::function<void()>& let_go);

}  // namespace repage
