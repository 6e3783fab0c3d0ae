// Learning what streams have finished: captures and fences.

#include "allocator/base/error.h"
#include "allocator/streams/stream_tracker.h"

namespace repage {
namespace {

// A stream that turns out to have been destroyed without notice is no failure of the call in hand.
template <class Work>
void unless_destroyed(const Timeline& timeline, const Timeline* caller, Work&& work) {
  try {
    work();
  } catch (const Error&) {
    if (&timeline == caller || !timeline.is_transient()) throw;
  }
}

}  // namespace

bool StreamTracker::capture_under_way(Timeline* caller, CaptureHints hints, bool ask_all) {
  forget_destroyed_contexts();  // every collection and wait starts here
  bool found = false;
  const auto ask = [&](Timeline& timeline) {
    if (may_name(timeline, caller)) {
      unless_destroyed(timeline, caller, [&] { found |= ask_if_capturing(timeline); });
    } else {
      found |= hints.routed && timeline.capturing_;
    }
  };
  if (caller && !ask_all && !hints.routed && !hints.graph_pools) {
    ask(*caller);
  } else {
    std::ranges::for_each(timelines_, ask);
  }
  return found;
}

void StreamTracker::captures_may_begin() noexcept {
  for (Timeline& timeline : timelines_) {
    timeline.before_route_ = timeline.stamped_;
    timeline.split_epoch();
  }
}

void StreamTracker::captures_have_ended() noexcept {
  for (Timeline& timeline : timelines_) timeline.capturing_ = false;
  last_route_ended_ = Moment::clock::now();
}

void StreamTracker::catch_up(const Timeline* caller) {
  for (Timeline& timeline : timelines_) catch_up(timeline, caller);
}

void StreamTracker::catch_up_on_deferred_frees(const Timeline* caller) {
  for (Timeline* timeline = first_deferring_; timeline; timeline = timeline->next_deferring_) {
    if (timeline != caller) catch_up(*timeline, caller);
  }
}

void StreamTracker::poll_all() {
  for (Timeline& timeline : timelines_) poll(timeline);
}

void StreamTracker::poll_closed() {
  for (Timeline& timeline : timelines_) {
    if (timeline.status_ == Timeline::Status::kClosed) poll(timeline);
  }
}

bool StreamTracker::may_name(const Timeline& timeline, const Timeline* caller) {
  return timeline.status_ == Timeline::Status::kOpen || (&timeline == caller && timeline.is_transient());
}

bool StreamTracker::ask_if_capturing(Timeline& timeline) {
  const auto scope = scope_for_naming(timeline);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().stream_capturing.unchecked(timeline.name_.handle, &status);
  if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    timeline.status_ = Timeline::Status::kTransient;  // destroyed, against the program's promise
    timeline.lifetime_ = Timeline::Lifetime::kTransient;
  }
  // The null stream refuses the question while a stream that it synchronises with is captured.
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    fail_driver_call(driver().stream_capturing.name, result);
  timeline.capturing_ = result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
  if (!timeline.capturing_ && timeline.is_transient() && timeline.has_deferred_frees()) {
    timeline.uncaptured_ = timeline.stamped_;
    timeline.split_epoch();
  }
  return timeline.capturing_;
}

// Closes the open epoch with an event, if anything depends on it and the stream is not in a capture.
void StreamTracker::fence(Timeline& timeline) {
  if (!timeline.needs_fence() || ask_if_capturing(timeline)) return;
  learn_context(timeline);
  auto& spare = spare_events_[timeline.context_];
  // An event that another thread still waits for must not be recorded again.
  const auto usable = std::ranges::find_if(
      spare, [this](const Timeline::Fence& each) { return !std::ranges::count(awaited_, each.event); });
  if (usable != spare.end()) {
    spare.splice(spare.begin(), spare, usable);
  } else {
    std::pmr::list<Timeline::Fence> fresh(1, spare.get_allocator());
    const DriverScope owner(timeline.context_);
    driver().event_create(&fresh.front().event, unsigned{CU_EVENT_DISABLE_TIMING});
    spare.splice(spare.begin(), fresh);
  }
  {
    const auto scope = scope_for_naming(timeline);
    driver().event_record(spare.front().event, timeline.name_.handle);
  }
  // If another thread has just begun to capture the stream, the event is part of its graph and proves
  // nothing.
  if (ask_if_capturing(timeline)) return;
  spare.front().epoch = timeline.clock_++;
  timeline.fences_.splice(timeline.fences_.end(), spare, spare.begin());
}

void StreamTracker::catch_up(Timeline& timeline, const Timeline* caller) {
  // With separate streams, only recorded uses have anything to gain from a fence.
  const bool worth_a_fence = !separate_ || (timeline.has_deferred_frees() &&
                                            !timeline.has_fence_for(timeline.deferred_.back().epoch));
  // An event on the null stream ruins a capture that another thread has just begun on any blocking stream.
  // PyTorch tells us of its captures first.
  const bool is_harmless = timeline.name_.handle || &timeline == caller || separate_;
  if (worth_a_fence && is_harmless && may_name(timeline, caller)) {
    unless_destroyed(timeline, caller, [&] { fence(timeline); });
  } else if (!separate_ && timeline.needs_fence()) {
    timeline.fence_is_wanted_ = true;
  }
  poll(timeline);
}

// A stream's events complete in order, so a backlog is searched with strides that double and then halve.
void StreamTracker::poll(Timeline& timeline) {
  bool overshot = false;
  for (size_t stride = 1; (stride = std::min(stride, timeline.fences_.size()));) {
    const auto fence = std::next(timeline.fences_.begin(), static_cast<ptrdiff_t>(stride - 1));
    const bool complete = driver().event_query.unless(CUDA_ERROR_NOT_READY, fence->event);
    for (size_t i = 0; complete && i < stride; ++i) pass_first_fence(timeline);
    overshot |= !complete;
    stride = overshot ? stride / 2 : 2 * stride;
  }
}

void StreamTracker::pass_first_fence(Timeline& timeline) {
  auto& spare = spare_events_.at(timeline.context_);
  timeline.finished_ = std::max(timeline.finished_, timeline.fences_.front().epoch);
  if (!separate_) timeline.reusable_ = timeline.finished_;
  spare.splice(spare.begin(), timeline.fences_, timeline.fences_.begin());
}

}  // namespace repage
