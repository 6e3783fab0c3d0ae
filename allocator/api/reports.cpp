// Statistics, snapshots and hooks.

#include "allocator/api/arguments.h"
#include "allocator/engine/audit.h"
#include "allocator/features/stream_use.h"
#include "allocator/report/snapshot.h"
#include "allocator/report/statistics.h"

using namespace repage;

namespace {

// With `poll`, pending frees that have finished are collected first.
template <class Read>
repage_status with_parts(repage_allocator* allocator, bool poll, Read&& read) {
  return with_lock(allocator, [&](Call& held) {
    if (poll) poll_pending(held);
    held.leave_driver();
    read(*held);
  });
}

}  // namespace

repage_status repage_get_stats(repage_allocator* allocator, repage_stats* out) {
  return with_parts(allocator, true,
                    [&](const Parts& parts) { write_struct(out, statistics_of(parts), "the statistics"); });
}

repage_status repage_get_pool_stats(repage_allocator* allocator, repage_pool* pool, repage_pool_stats* out) {
  return with_parts(allocator, false, [&](const Parts& parts) {
    write_struct(out, statistics_of(parts.pools.pool_or_default(pool)), "the statistics");
  });
}

repage_status repage_format_stats(repage_allocator* allocator, repage_format format, const char** out) {
  return with_parts(allocator, true, [&](const Parts& parts) {
    static thread_local std::string text;
    required(out, "out") = nullptr;
    const bool json = checked_enum(format, REPAGE_FORMAT_PROMETHEUS, "format") == REPAGE_FORMAT_JSON;
    text = json ? as_json(parts) : as_prometheus(parts);
    *out = text.c_str();
  });
}

repage_status repage_fw_get_counters(repage_allocator* allocator, int poll, repage_fw_counters* out) {
  return with_parts(allocator, poll != 0,
                    [&](const Parts& parts) { required(out, "out") = counters_of(parts); });
}

repage_status repage_fw_peek_stats(repage_allocator* allocator, repage_stats* out) {
  return with_parts(allocator, false,
                    [&](const Parts& parts) { required(out, "out") = statistics_of(parts); });
}

repage_status repage_fw_visit_awake(repage_allocator* allocator, void (*visit)(void*, void*, size_t),
                                    void* user) {
  return with_parts(allocator, false,
                    [&](const Parts& parts) { visit_awake(parts, &required(visit, "visit"), user); });
}

repage_status repage_fw_snapshot(repage_allocator* allocator, void (*visit)(void*, const repage_fw_segment*),
                                 void* user) {
  return with_parts(allocator, false, [&](const Parts& parts) {
    visit_segments(parts.pools, parts.gpu.page_size(), &required(visit, "visit"), user);
  });
}

repage_status repage_fw_validate(repage_allocator* allocator) {
  return with_lock(allocator, [](Call& held) { audit(*held, held.features.unspill); });
}

repage_status repage_fw_reset_peaks(repage_allocator* allocator) {
  return with_lock(allocator, [&](Call& held) { held->usage.reset_peaks(); });
}

repage_status repage_fw_reset_totals(repage_allocator* allocator) {
  return with_lock(allocator, [&](Call& held) { held->usage.reset_totals(); });
}

repage_status repage_fw_available(repage_allocator* allocator, size_t* bytes) {
  return with_lock(allocator, [&](Call& held) {
    held.use_driver();
    required(bytes, "bytes") = held->available();
  });
}

repage_status repage_fw_segment_of(repage_allocator* allocator, void* pointer, void** base, size_t* size) {
  return with_lock(allocator, [&](Call& held) {
    const Range range = backed_range_around(*held, to_address(pointer));
    required(base, "base") = to_pointer(range.begin);
    if (size) *size = range.size;
  });
}

repage_status repage_fw_set_event_hook(repage_allocator* allocator,
                                       void (*hook)(void*, const repage_fw_event*), void* user) {
  return with_lock(allocator, [&](Call& held) { held->usage.set_hook(hook, user); });
}

repage_status repage_fw_set_miss_hook(repage_allocator* allocator, void (*hook)(void*), void* user) {
  return with_lock(allocator, [&](Call& held) { held.features.supply.set_miss_hook(hook, user); });
}
