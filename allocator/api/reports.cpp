// Statistics, snapshots and hooks.

#include "allocator/api/arguments.h"
#include "allocator/engine/audit.h"
#include "allocator/report/snapshot.h"
#include "allocator/report/statistics.h"

using namespace repage;

namespace {

// With `poll`, pending frees that have finished are collected first.
template <class Read>
repage_status with_view(repage_allocator* allocator, bool poll, Read&& read) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) { engine.inspect(poll, read); });
}

}  // namespace

repage_status repage_get_stats(repage_allocator* allocator, repage_stats* out) {
  return with_view(allocator, true,
                   [&](const View& view) { write_struct(out, statistics_of(view), "the statistics"); });
}

repage_status repage_get_pool_stats(repage_allocator* allocator, repage_pool* pool, repage_pool_stats* out) {
  return with_view(allocator, false, [&](const View& view) {
    write_struct(out, statistics_of(view.pools.pool_or_default(pool)), "the statistics");
  });
}

repage_status repage_format_stats(repage_allocator* allocator, repage_format format, const char** out) {
  return with_view(allocator, true, [&](const View& view) {
    static thread_local std::string text;
    required(out, "out") = nullptr;
    const bool json = checked_enum(format, REPAGE_FORMAT_PROMETHEUS, "format") == REPAGE_FORMAT_JSON;
    text = json ? as_json(view) : as_prometheus(view);
    *out = text.c_str();
  });
}

repage_status repage_fw_get_counters(repage_allocator* allocator, int poll, repage_fw_counters* out) {
  return with_view(allocator, poll != 0, [&](const View& view) { required(out, "out") = counters_of(view); });
}

repage_status repage_fw_peek_stats(repage_allocator* allocator, repage_stats* out) {
  return with_view(allocator, false, [&](const View& view) { required(out, "out") = statistics_of(view); });
}

repage_status repage_fw_visit_awake(repage_allocator* allocator, void (*visit)(void*, void*, size_t),
                                    void* user) {
  return with_view(allocator, false,
                   [&](const View& view) { visit_awake(view, &required(visit, "visit"), user); });
}

repage_status repage_fw_snapshot(repage_allocator* allocator, void (*visit)(void*, const repage_fw_segment*),
                                 void* user) {
  return with_view(allocator, false, [&](const View& view) {
    visit_segments(view.pools, view.gpu.page_size(), &required(visit, "visit"), user);
  });
}

repage_status repage_fw_validate(repage_allocator* allocator) { return with_view(allocator, false, audit); }

repage_status repage_fw_reset_peaks(repage_allocator* allocator) {
  return with_allocator(allocator, [](DeviceAllocator& engine) { engine.reset_peaks(); });
}

repage_status repage_fw_reset_totals(repage_allocator* allocator) {
  return with_allocator(allocator, [](DeviceAllocator& engine) { engine.reset_totals(); });
}

repage_status repage_fw_available(repage_allocator* allocator, size_t* bytes) {
  return with_allocator(allocator,
                        [&](DeviceAllocator& engine) { required(bytes, "bytes") = engine.available(); });
}

repage_status repage_fw_segment_of(repage_allocator* allocator, void* pointer, void** base, size_t* size) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) {
    const Range range = engine.backed_range_around(to_address(pointer));
    required(base, "base") = to_pointer(range.begin);
    if (size) *size = range.size;
  });
}

repage_status repage_fw_set_event_hook(repage_allocator* allocator,
                                       void (*hook)(void*, const repage_fw_event*), void* user) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) { engine.set_event_hook(hook, user); });
}

repage_status repage_fw_set_miss_hook(repage_allocator* allocator, void (*hook)(void*), void* user) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) { engine.set_miss_hook(hook, user); });
}
