#pragma once

#include <string>

#include "allocator/supply/shortage.h"

namespace repage {

// The out-of-memory message. It begins as PyTorch's does, since frameworks recognise it by that.
std::string explain(const Shortage& shortage, repage_fw_reader reader);

// The one statement of it, which `repage explain` quotes too.
const char* paging_cost();

}  // namespace repage
