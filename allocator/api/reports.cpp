// Statistics, snapshots and hooks.

#include "allocator/api/arguments.h"
#include "allocator/device/blocks.h"
#include "allocator/device/policy.h"
#include "allocator/device/progress.h"
#include "allocator/report/snapshot.h"
#include "allocator/report/statistics.h"
#include "allocator/report/validate.h"

using namespace repage;

namespace {

// Reading figures works even when the driver does not.
void refresh(Core& core) noexcept {
  if (core.counters.active_blocks.now() == core.counters.blocks.now()) return;
  attempt([&core] {
    const DriverScope scope(core.gpu.context());
    if (!capture_under_way(core, nullptr)) collect_pending(core);
  });
}

}  // namespace

repage_status repage_get_stats(repage_allocator* allocator, repage_stats* out) {
  return with_allocator(allocator, [&](Core& core) {
    refresh(core);
    write_struct(out, statistics_of(core), "the statistics");
  });
}

repage_status repage_get_pool_stats(repage_allocator* allocator, repage_pool* pool, repage_pool_stats* out) {
  return with_allocator(allocator, [&](Core& core) {
    write_struct(out, statistics_of(pool_of(core, pool)), "the statistics");
  });
}

repage_status repage_format_stats(repage_allocator* allocator, repage_format format, const char** out) {
  return with_allocator(allocator, [&](Core& core) {
    static thread_local std::string text;
    required(out, "out") = nullptr;
    refresh(core);
    text = checked_enum(format, REPAGE_FORMAT_PROMETHEUS, "format") == REPAGE_FORMAT_JSON
               ? as_json(core)
               : as_prometheus(core);
    *out = text.c_str();
  });
}

repage_status repage_fw_get_counters(repage_allocator* allocator, int poll, repage_fw_counters* out) {
  return with_allocator(allocator, [&](Core& core) {
    if (poll) refresh(core);
    required(out, "out") = counters_of(core);
  });
}

repage_status repage_fw_reset_peaks(repage_allocator* allocator) {
  return with_allocator(allocator, [](Core& core) {
    for (Gauge* gauge : core.counters.gauges()) gauge->reset_peaks();
  });
}

repage_status repage_fw_reset_totals(repage_allocator* allocator) {
  return with_allocator(allocator, [](Core& core) { core.baseline = core.counters; });
}

repage_status repage_fw_available(repage_allocator* allocator, size_t* bytes) {
  return with_allocator(allocator, [&](Core& core) {
    const DriverScope scope(core.gpu.context());
    required(bytes, "bytes") = available_bytes(core);
  });
}

repage_status repage_fw_segment_of(repage_allocator* allocator, void* pointer, void** base, size_t* size) {
  return with_allocator(allocator, [&](Core& core) {
    const Block* block = block_around(core, to_address(pointer));
    if (!block || block->state != State::kLive) block = *live_link(core, pointer);
    const Range range = backed_range_around(block);
    required(base, "base") = to_pointer(range.begin);
    if (size) *size = range.size;
  });
}

repage_status repage_fw_snapshot(repage_allocator* allocator, void (*visit)(void*, const repage_fw_segment*),
                                 void* user) {
  return with_allocator(allocator,
                        [&](Core& core) { visit_segments(core, &required(visit, "visit"), user); });
}

repage_status repage_fw_validate(repage_allocator* allocator) { return with_allocator(allocator, validate); }

repage_status repage_fw_set_event_hook(repage_allocator* allocator,
                                       void (*hook)(void*, const repage_fw_event*), void* user) {
  return with_allocator(allocator, [&](Core& core) { core.on_event = {hook, user}; });
}

repage_status repage_fw_set_miss_hook(repage_allocator* allocator, void (*hook)(void*), void* user) {
  return with_allocator(allocator, [&](Core& core) { core.on_miss = {hook, user}; });
}

const repage_fw_shortage* repage_fw_last_shortage() { return &last_shortage(); }
