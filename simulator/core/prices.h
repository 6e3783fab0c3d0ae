// The cost model of docs/simulator.md: what each driver call takes, by the size of its handle.
#pragma once

#include <cstdint>

namespace sim {

enum class Cost { kCreate, kMap, kSetAccess, kUnmap, kRelease };

// Adds the call's price to the modelled time.
void charge(Cost cost, uint64_t handle_size);

}  // namespace sim
