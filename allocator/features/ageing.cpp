#include "allocator/features/ageing.h"

#include <utility>

#include "allocator/features/aged_memory.h"
#include "allocator/supply/trim.h"

namespace repage {
namespace {

// A program's own allocator may be gone by now, or belong to an interpreter that is shutting down.
constexpr WaitOrder kInBackground{.in_background = true};

}  // namespace

void Ageing::schedule(std::optional<std::chrono::milliseconds> after) {
  using namespace std::chrono_literals;
  if (after && !ticker_) ticker_.emplace(on_tick_);
  if (!after) since_.reset();
  if (after && !since_) since_ = last_use_ = Moment::clock::now(), trimmed_ = false;
  if (ticker_) ticker_->set_period(after ? Ticker::Period(std::clamp(*after / 4, 5ms, 250ms)) : std::nullopt);
}

void Ageing::tick(Section& held) {
  const auto after = held->settings().release_after;
  if (!after || !since_ || held->pools.capture_hints().routed || driver_has_shut_down()) return;
  held.use_driver();
  notice_use(*held);
  const Moment cutoff = Moment::clock::now() - *after;
  AgedMemory aged(held->pools, held->pages, held->idle, held->gpu.page_size(), &held->memory);
  AgedMemory::Wanted wanted{cutoff > *since_ ? cutoff : Moment{}};
  if (const size_t headroom = held->budget.hard_headroom())
    wanted.at_least = excess(headroom, held->gpu.memory_info().free);
  const bool has_graphs = held->has_torchs_graphs();
  if (has_graphs) wanted.mapped_after = held->streams.last_route_ended().value_or(Moment::max());

  // In a process that has fallen quiet, this also gets pending blocks, and pages that several streams share.
  const bool is_quiet = !has_graphs && !trimmed_ && last_use_ < cutoff;
  if ((!is_quiet && !unfinished_ && !aged.has_any(wanted)) || held.capturing()) return;
  // With separate streams that could record an event on the null stream, and only a wait is of use anyway.
  if (!held->streams.separate()) held->collector.collect(nullptr);
  if (is_quiet) {
    trimmed_ = true;
    held.wait(kInBackground);
    if (notice_use(*held) || held->has_torchs_graphs() || held.capturing()) return;
    held->stock.keep_none();
    release_unused(*held, 0);
    return;
  }
  // What the last tick retired has had time to pass by events, where those are enough.
  if (std::exchange(unfinished_, false)) {
    if (!held->retired.empty()) held.wait(kInBackground);
    return;
  }
  const size_t retired = held->retired.bytes();
  const bool some_stayed = aged.release(wanted);
  unfinished_ = held->retired.bytes() > retired;
  held->policy.lower_peak(held->usage.now().reserved.now());
  if (some_stayed) held.wait(kInBackground);
}

// Returns whether there has been a free or a miss since it last looked.
bool Ageing::notice_use(const Parts& parts) {
  const uint64_t uses = parts.usage.now().blocks.removed() + parts.usage.now().misses;
  if (std::exchange(uses_, uses) == uses) return false;
  last_use_ = Moment::clock::now();
  trimmed_ = false;
  return true;
}

}  // namespace repage
