#pragma once

#include <string>

#include "allocator/supply/parts.h"

namespace repage {

repage_stats statistics_of(const Parts& parts);
repage_pool_stats statistics_of(const Pool& pool);
repage_fw_counters counters_of(const Parts& parts);

std::string as_json(const Parts& parts);
std::string as_prometheus(const Parts& parts);

}  // namespace repage
