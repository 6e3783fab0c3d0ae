#include "allocator/report/statistics.h"

#include <iomanip>

#include "allocator/base/text.h"

namespace repage {
namespace {

template <class Struct>
struct Field {
  const char* name;
  uint64_t Struct::*value;
  bool only_rises;
  const char* help;
};

#define REPAGE_FIELD(Struct, name, only_rises, help) \
  Field<Struct> { #name, &Struct::name, only_rises, help }

constexpr std::array kFields{
    REPAGE_FIELD(repage_stats, live_bytes, false, "Bytes in blocks and buffers not yet freed."),
    REPAGE_FIELD(repage_stats, peak_live_bytes, false, "The most live bytes."),
    REPAGE_FIELD(repage_stats, live_blocks, false, "Blocks and buffers not yet freed."),
    REPAGE_FIELD(repage_stats, pending_bytes, false, "Bytes freed that other streams may still use."),
    REPAGE_FIELD(repage_stats, held_bytes, false, "Device memory taken from the driver."),
    REPAGE_FIELD(repage_stats, peak_held_bytes, false, "The most device memory held."),
    REPAGE_FIELD(repage_stats, spilled_bytes, false, "Bytes in use on host pages."),
    REPAGE_FIELD(repage_stats, peak_spilled_bytes, false, "The most spilled bytes."),
    REPAGE_FIELD(repage_stats, host_held_bytes, false, "Host pages held for spill, idle ones included."),
    REPAGE_FIELD(repage_stats, sleeping_bytes, false, "Device memory that waking every pool would take."),
    REPAGE_FIELD(repage_stats, allocations, true, "Blocks allocated."),
    REPAGE_FIELD(repage_stats, frees, true, "Blocks freed."),
    REPAGE_FIELD(repage_stats, cache_misses, true, "Requests that their stream's cache could not serve."),
    REPAGE_FIELD(repage_stats, failed_requests, true, "Requests refused for lack of memory or of budget."),
    REPAGE_FIELD(repage_stats, moved_pages, true, "Idle pages mapped at another address."),
    REPAGE_FIELD(repage_stats, moved_bytes, true, "Idle bytes mapped at another address."),
    REPAGE_FIELD(repage_stats, driver_calls, true, "Driver calls that create, map, unmap or release memory."),
    REPAGE_FIELD(repage_stats, driver_nanoseconds, true, "Time spent in those calls."),
    REPAGE_FIELD(repage_stats, stream_waits, true, "Times the host waited for one stream."),
    REPAGE_FIELD(repage_stats, device_waits, true, "Times the host waited for the whole device."),
    REPAGE_FIELD(repage_stats, handles, false, "Physical allocations held."),
    REPAGE_FIELD(repage_stats, address_bytes, false, "Address space reserved."),
    REPAGE_FIELD(repage_stats, metadata_bytes, false, "Host memory used for bookkeeping."),
    REPAGE_FIELD(repage_stats, sleep_host_bytes, false, "Host pages held for sleep, idle ones included."),
};

constexpr std::array kPoolFields{
    REPAGE_FIELD(repage_pool_stats, live_bytes, false, "Bytes of the pool not yet freed."),
    REPAGE_FIELD(repage_pool_stats, peak_live_bytes, false, "The most live bytes of the pool."),
    REPAGE_FIELD(repage_pool_stats, budget, false, "The most live bytes that the pool may hold, or 0."),
    REPAGE_FIELD(repage_pool_stats, asleep, false, "1 while the pool sleeps."),
    REPAGE_FIELD(repage_pool_stats, held_bytes, false,
                 "Memory under the pool's blocks, idle pages included."),
    REPAGE_FIELD(repage_pool_stats, failed_requests, true,
                 "Requests and wakes of the pool that were refused."),
    REPAGE_FIELD(repage_pool_stats, minimum, false, "Held bytes that the pool is sure of."),
    REPAGE_FIELD(repage_pool_stats, cap, false, "The most bytes that the pool may hold, or 0."),
};

#undef REPAGE_FIELD

// Names have no control characters, so JSON and Prometheus quote them alike.
auto quoted_name(const Pool& pool) { return std::quoted(pool.name()); }

auto named_pools(const Parts& parts) {
  std::vector<const Pool*> pools;
  for (const Pool& pool : parts.pools) {
    if (pool.is_open() && !pool.name().empty()) pools.push_back(&pool);
  }
  return pools;
}

template <class Struct>
std::string metric_name(const char* prefix, const Field<Struct>& field) {
  return concat(prefix, field.name, field.only_rises ? "_total" : "");
}

template <class Struct>
std::string metric_header(const std::string& name, const Field<Struct>& field) {
  return concat("# HELP ", name, ' ', field.help, "\n# TYPE ", name,
                field.only_rises ? " counter\n" : " gauge\n");
}

void fill(repage_fw_gauge* out, const Parts& parts, Gauge Counters::*which) {
  const Gauge& gauge = parts.usage.now().*which;
  const Gauge& baseline = parts.usage.baseline().*which;
  for (const Gauge::Part part : {Gauge::kAll, Gauge::kSmall, Gauge::kLarge}) {
    *out++ = {static_cast<int64_t>(gauge.shown(part)), static_cast<int64_t>(gauge.peak(part)),
              static_cast<int64_t>(gauge.added(part) - baseline.added(part)),
              static_cast<int64_t>(gauge.added(part) - gauge.shown(part) -
                                   (baseline.added(part) - baseline.shown(part)))};
  }
}

int64_t since_reset(const Parts& parts, uint64_t Counters::*which) {
  return static_cast<int64_t>(parts.usage.now().*which - parts.usage.baseline().*which);
}

}  // namespace

repage_stats statistics_of(const Parts& parts) {
  const Counters& counters = parts.usage.now();
  return {.struct_size = sizeof(repage_stats),
          .live_bytes = counters.bytes.shown(),
          .peak_live_bytes = counters.bytes.peak_ever(),
          .live_blocks = counters.blocks.now(),
          .pending_bytes = counters.pending_bytes(),
          .held_bytes = parts.budget.held(),
          .peak_held_bytes = parts.budget.peak_held(),
          .spilled_bytes = counters.spilled.now(),
          .peak_spilled_bytes = counters.spilled.peak_ever(),
          .host_held_bytes = parts.pages.held(Tier::kHost),
          .sleeping_bytes = parts.usage.sleeping_bytes(),
          .allocations = counters.blocks.added(),
          .frees = counters.blocks.removed(),
          .cache_misses = counters.misses,
          .failed_requests = counters.failures,
          .moved_pages = parts.remapper.moved_bytes() / parts.gpu.page_size(),
          .moved_bytes = parts.remapper.moved_bytes(),
          .driver_calls = parts.gpu.calls(),
          .driver_nanoseconds = parts.gpu.nanoseconds(),
          .stream_waits = parts.streams.stream_waits(),
          .device_waits = parts.streams.device_waits(),
          .handles = parts.pages.handle_count() + counters.segments.now() + parts.segments.refused().size() +
                     parts.stock.handle_count() + (parts.streams.token_bytes() ? 1 : 0),
          .address_bytes = parts.pages.reserved_bytes() + parts.stock.reserved_bytes(),
          .metadata_bytes = parts.memory.bytes(),
          .sleep_host_bytes = parts.stock.held()};
}

repage_pool_stats statistics_of(const Pool& pool) {
  const auto or_zero = [](size_t limit) { return limit == kUnlimited ? 0 : limit; };
  return {sizeof(repage_pool_stats), pool.live(),           pool.peak_live(),
          or_zero(pool.budget()),    pool.asleep(),         pool.reserved(),
          pool.failures(),           pool.limits().minimum, or_zero(pool.limits().cap)};
}

repage_fw_counters counters_of(const Parts& parts) {
  repage_fw_counters out{};
  fill(out.blocks, parts, &Counters::blocks);
  fill(out.bytes, parts, &Counters::bytes);
  fill(out.requested_bytes, parts, &Counters::requested);
  fill(out.active_blocks, parts, &Counters::active_blocks);
  fill(out.active_bytes, parts, &Counters::active_bytes);
  fill(out.segments, parts, &Counters::segments);
  fill(out.reserved_bytes, parts, &Counters::reserved);
  fill(out.spilled_bytes, parts, &Counters::spilled);
  out.retries = since_reset(parts, &Counters::retries);
  out.failures = since_reset(parts, &Counters::failures);
  out.driver_allocations = since_reset(parts, &Counters::driver_allocations);
  out.driver_frees = since_reset(parts, &Counters::driver_frees);
  return out;
}

std::string as_json(const Parts& parts) {
  const repage_stats stats = statistics_of(parts);
  std::string text = concat(R"({"version":1,"device":)", parts.gpu.ordinal());
  for (const auto& field : kFields) text += concat(",\"", field.name, "\":", stats.*field.value);
  text += R"(,"pools":[)";
  for (const Pool* pool : named_pools(parts)) {
    text += concat(text.back() == '[' ? "" : ",", R"({"name":)", quoted_name(*pool));
    for (const auto& field : kPoolFields)
      text += concat(",\"", field.name, "\":", statistics_of(*pool).*field.value);
    text += '}';
  }
  return text + "]}";
}

std::string as_prometheus(const Parts& parts) {
  const repage_stats stats = statistics_of(parts);
  const std::string device = concat("{device=\"", parts.gpu.ordinal(), '"');
  std::string text;
  for (const auto& field : kFields) {
    const std::string name = metric_name("repage_", field);
    text += concat(metric_header(name, field), name, device, "} ", stats.*field.value, '\n');
  }
  for (const auto& field : kPoolFields) {
    const std::string name = metric_name("repage_pool_", field);
    text += metric_header(name, field);
    for (const Pool* pool : named_pools(parts)) {
      text +=
          concat(name, device, ",pool=", quoted_name(*pool), "} ", statistics_of(*pool).*field.value, '\n');
    }
  }
  return text;
}

}  // namespace repage
