#pragma once

// The simulated device as the tests use it. Nothing in this folder but fixture.h needs GoogleTest, since the
// fuzzers and the soak share it: a check that fails throws.

#include <cuda.h>

#include <stdexcept>
#include <string>

#include "allocator/base/units.h"
#include "repage/framework.h"
#include "simulator/control.h"

namespace repage::test {

inline constexpr size_t kPage = 2 * kMiB;

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void check(bool holds, const char* claim) {
  if (!holds) throw Failure(std::string("untrue: ") + claim);
}
void ok(repage_status status);
void ok(int driver_result);
// Like ok(), but false for a full card.
bool fits(repage_status status);

// Real bytes, late streams, and violations kept for check_no_violation.
sim_config card_of(size_t capacity);
// The same, but work finishes only when the test or a wait says so.
sim_config manual_card_of(size_t capacity);
// Starts afresh on such a card, with device 0's primary context current.
void plug_in(const sim_config& card);
// Also fails on a call that the driver rejected, even if the allocator swallowed the error.
void check_no_violation();
void check_nothing_held();

CUcontext primary_context(int device);
CUstream new_stream();
repage_stats stats_of(repage_allocator* allocator);
inline uint64_t raw(const void* pointer) { return bits(to_address(pointer)); }

}  // namespace repage::test
