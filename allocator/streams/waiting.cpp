// How StreamTracker prepares a wait for a stream or for the device, and what it learns from one.

#include "allocator/streams/stream_tracker.h"

namespace repage {

Wait StreamTracker::prepare_wait(Timeline& timeline) {
  assert(timeline.has_fence());
  Wait wait(timelines_.get_allocator().resource());
  wait.marks_.push_back({&timeline, timeline.fences_.back().epoch});
  wait.events_.push_back(timeline.fences_.back().event);
  hold(wait);
  ++stream_waits_;
  return wait;
}

Wait StreamTracker::prepare_device_wait(bool has_room, WaitFor purpose) {
  Wait wait(timelines_.get_allocator().resource());
  wait.contexts_.push_back({own_.get(), has_room});
  for (Timeline& timeline : timelines_) {
    wait.marks_.push_back({&timeline, last_epoch_covered(timeline, purpose)});
    const bool elsewhere = timeline.device_ != own_.ordinal();
    // Another GPU may be waiting for this one, so no more is waited for there than has to be.
    const bool only_frees = elsewhere && purpose != WaitFor::kAllMemory;
    const bool matters = only_frees ? timeline.has_deferred_frees() : !timeline.settled() || timeline.users_;
    if (only_frees && matters && timeline.has_fence_for(timeline.deferred_.back().epoch)) {
      wait.events_.push_back(timeline.fences_.back().event);
    } else if (matters && !std::ranges::count(wait.contexts_, timeline.context_, &Wait::Target::context)) {
      wait.contexts_.push_back({timeline.context_, has_room || elsewhere});
    }
  }
  if (tokens_.empty()) tokens_.emplace_back();
  hold(wait);
  wait.token_.splice(wait.token_.end(), tokens_, tokens_.begin());
  for (Timeline& timeline : timelines_) {
    timeline.split_epoch();
    if (purpose != WaitFor::kFreedBeforeCapture) timeline.capturing_ = false;
  }
  ++device_waits_;
  ++device_waits_under_way_;
  return wait;
}

void StreamTracker::finish(Wait& wait) noexcept {
  const bool for_device = !wait.contexts_.empty();
  for (CUevent event : wait.events_) awaited_.erase(std::ranges::find(awaited_, event));
  tokens_.splice(tokens_.begin(), wait.token_);
  if (for_device) --device_waits_under_way_;
  for (const auto [timeline, epoch] : wait.marks_) {
    timeline->release();
    if (!wait.succeeded_) continue;
    while (timeline->has_fence() && timeline->fences_.front().epoch <= epoch) pass_first_fence(*timeline);
    if (!for_device) continue;
    timeline->finished_ = std::max(timeline->finished_, epoch);
    timeline->reusable_ = std::max(timeline->reusable_, epoch);
  }
}

Epoch StreamTracker::last_epoch_covered(const Timeline& timeline, WaitFor purpose) {
  const bool may_be_captured =
      purpose == WaitFor::kFreedBeforeCapture && (timeline.capturing_ || timeline.is_transient());
  return std::max({timeline.finished_, timeline.has_fence() ? timeline.fences_.back().epoch : 0,
                   may_be_captured ? timeline.before_route_ : timeline.stamped_});
}

Timeline& StreamTracker::add_keeper() {
  Timeline& keeper = timelines_.emplace_back(timelines_.get_allocator().resource());
  keeper.status_ = Timeline::Status::kTransient;
  keeper.device_ = own_.ordinal();
  keeper.context_ = own_.get();
  keeper.before_route_ = keeper.stamp();
  return keeper;
}

size_t StreamTracker::token_bytes() const {
  size_t bytes = 0;
  for (const DeviceWait& token : tokens_) bytes += token.held();
  return bytes;
}

// Keeps what the wait refers to as it is. Nothing fails after the first line.
void StreamTracker::hold(const Wait& wait) {
  awaited_.insert(awaited_.end(), wait.events_.begin(), wait.events_.end());
  for (const Wait::Mark& mark : wait.marks_) mark.timeline->retain();
}

}  // namespace repage
