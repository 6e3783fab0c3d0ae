// DeviceAllocator: the thread that gives idle memory back for the `release_after` setting.

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

using namespace std::chrono_literals;

// A program's own allocator may be gone by now, or belong to an interpreter that is shutting down.
constexpr WaitOrder kInBackground{.in_background = true};

void DeviceAllocator::schedule_releases(std::optional<std::chrono::milliseconds> after) {
  if (after && !ticker_) ticker_.emplace([this] { attempt([this] { release_aged_memory(); }); });
  if (after && !policy_.settings().release_after) {
    aging_.note_use();
    aging_.since = aging_.last_use;
  }
  if (ticker_) ticker_->set_period(after ? Ticker::Period(std::clamp(*after / 4, 5ms, 250ms)) : std::nullopt);
}

void DeviceAllocator::note_use(Block* freed) noexcept {
  aging_.note_use();
  if (pool_of(freed).paged()) return pages_.note_use(freed->range(), aging_.last_use);
  Heap::note_use_of_segment(freed, aging_.last_use);
}

// Such a graph may replay over any block that was live when it was captured.
bool DeviceAllocator::has_torchs_graphs() const {
  return keeps_torchs_promises() && pools_.any_serves_a_graph();
}

// While there is nothing to give back, this names no stream to the driver.
void DeviceAllocator::release_aged_memory() {
  const Call call(*this, mutex_);
  const auto after = policy_.settings().release_after;
  if (!after || pools_.capture_hints().routed || driver_has_shut_down()) return;
  const DriverScope scope(gpu_.context());
  const Moment cutoff = Moment::clock::now() - *after;
  AgedMemory::Wanted wanted{cutoff > aging_.since ? cutoff : Moment{}};
  if (policy_.headroom()) wanted.at_least = excess(policy_.headroom(), gpu_.memory_info().free);
  const bool has_graphs = has_torchs_graphs();
  if (has_graphs) wanted.mapped_after = aging_.last_route_ended.value_or(Moment::max());

  // In a process that has fallen quiet, this also gets pending blocks, and pages that several streams share.
  const bool is_quiet = !has_graphs && !aging_.trimmed && aging_.last_use < cutoff;
  if (!is_quiet && !aging_.unfinished && !aged_.has_any(wanted)) return;
  if (collector_.capture_under_way(nullptr)) return;
  collector_.collect(nullptr);
  if (is_quiet) {
    aging_.trimmed = true;
    wait(kInBackground);
    if (!aging_.trimmed || has_torchs_graphs() || collector_.capture_under_way(nullptr)) return;
    return reclaimer_.trim(0);
  }
  // What the last tick retired has had time to pass by events, where those are enough.
  if (std::exchange(aging_.unfinished, false)) {
    if (!retired_.empty()) wait(kInBackground);
    return;
  }
  const size_t retired = retired_.bytes();
  const bool some_stayed = aged_.release(wanted);
  aging_.unfinished = retired_.bytes() > retired;
  policy_.lower_peak(usage_.now().reserved.now());
  if (some_stayed) wait(kInBackground);
}

}  // namespace repage
