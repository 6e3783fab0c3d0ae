#pragma once

#include <string>

#include "allocator/engine/view.h"

namespace repage {

repage_stats statistics_of(const View& view);
repage_pool_stats statistics_of(const Pool& pool);
repage_fw_counters counters_of(const View& view);

std::string as_json(const View& view);
std::string as_prometheus(const View& view);

}  // namespace repage
