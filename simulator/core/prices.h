// The cost model of docs/design/simulator.md. Each function adds a call's price to the modelled time.
#pragma once

#include "simulator/core/physical.h"

namespace sim {

enum class Cost { kCreate, kMap, kSetAccess, kUnmap, kRelease };

void charge(Cost cost, const Label& handle);
// For allocating and freeing together, as they were measured.
void charge_for_pinned(uint64_t size);
void charge_for_memory_query();

}  // namespace sim
