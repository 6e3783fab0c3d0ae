#include "tests/allocator/support/card.h"

#include <array>

namespace repage::test {

void ok(repage_status status) {
  if (status != REPAGE_OK)
    throw Failure(std::string(repage_status_name(status)) + ": " + repage_last_error());
}

void ok(int driver_result) {
  if (driver_result) throw Failure("the test's own driver call gave " + std::to_string(driver_result));
}

bool fits(repage_status status) {
  if (status != REPAGE_OUT_OF_MEMORY) ok(status);
  return status == REPAGE_OK;
}

sim_config card_of(size_t capacity) {
  sim_config card = sim_default_config();
  card.capacity = capacity;
  card.data = 1;
  card.schedule = SIM_SCHEDULE_LATE;
  card.collect = 1;
  card.deadlock_ms = 100;
  card.strict_capture = 1;  // CUDA's documentation does not promise what an H100 allows in a capture.
  return card;
}

sim_config manual_card_of(size_t capacity) {
  sim_config card = card_of(capacity);
  card.schedule = SIM_SCHEDULE_MANUAL;
  return card;
}

CUcontext primary_context(int device) {
  static std::array<CUcontext, 2> contexts{};
  if (!contexts.at(device)) ok(cuDevicePrimaryCtxRetain(&contexts.at(device), device));
  return contexts.at(device);
}

void plug_in(const sim_config& card) {
  sim_reset(&card);
  ok(cuInit(0));
  ok(cuCtxSetCurrent(primary_context(0)));
}

void check_no_violation() {
  if (sim_violations(SIM_VIOLATION_ANY)) throw Failure(std::string("violation: ") + sim_first_violation());
  if (sim_read_counters().rejected_calls) throw Failure(std::string("rejected: ") + sim_last_rejection());
}

void check_nothing_held() {
  const sim_counters held = sim_read_counters();
  check(!held.device_bytes && !held.host_bytes && !held.live_allocations, "no memory is left");
  check(!held.live_handles && !held.live_mappings, "no handle is left");
  check(!held.live_reservations, "no address is left");
  check(!held.live_events, "no event is left");
}

CUstream new_stream() {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

repage_stats stats_of(repage_allocator* allocator) {
  repage_stats stats{};
  stats.struct_size = sizeof stats;
  ok(repage_get_stats(allocator, &stats));
  return stats;
}

}  // namespace repage::test
