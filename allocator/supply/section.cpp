#include "allocator/supply/section.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

Section::~Section() {
  if (caller_) caller_->release();
  run_deferred_releases();
  leave_driver();
  gate_.mutex.unlock();
}

void Section::use_driver() {
  if (!scope_) scope_.emplace(parts_.gpu.context());
}

Timeline& Section::timeline_for(void* stream, uint64_t flags, std::optional<int> device, bool by_handle) {
  leave_driver();
  answer_.reset();  // the stream may be new to us
  if (flags & REPAGE_FW_FROM_TORCH && !std::exchange(parts_.serves_torch, true))
    parts_.configure(parts_.settings());
  Naming naming = parts_.naming_for(flags);
  naming.by_handle |= by_handle;
  return parts_.streams.timeline_for(stream, device.value_or(parts_.gpu.ordinal()), naming,
                                     flags & REPAGE_TRANSIENT_STREAM);
}

Timeline& Section::serve(void* stream, uint64_t flags) {
  Timeline& timeline = timeline_for(stream, flags);
  timeline.retain();
  if (Timeline* before = std::exchange(caller_, &timeline)) before->release();
  return timeline;
}

bool Section::capturing(Timeline* named) {
  use_driver();
  if (!answer_ || answer_->named != named) {
    answer_ = {named, parts_.streams.capture_under_way(named ? named : caller_, parts_.pools.capture_hints(),
                                                       /*ask_all=*/!named)};
  }
  return answer_->capturing;
}

void Section::refuse_in_capture(const char* what, Timeline* named) {
  if (capturing(named)) fail(REPAGE_CAPTURING, what, " is not possible while a CUDA graph is being captured");
}

bool Section::wait(const WaitOrder& order) {
  use_driver();
  StreamTracker& streams = parts_.streams;
  const auto activity = [&] {
    return parts_.usage.now().blocks.removed() + parts_.usage.now().misses + streams.device_waits();
  };
  if (order.set_aside)
    parts_.idle.set_aside(order.set_aside, order.taker, streams.add_keeper(), order.purpose);
  const uint64_t destructions = order.stream ? 0 : parts_.pools.destructions();
  Wait wait = order.stream ? streams.prepare_wait(*order.stream)
                           : streams.prepare_device_wait(
                                 parts_.budget.on_card(nullptr, Effort::kIntoHeadroom) > 0, order.purpose);
  const uint64_t before = activity();
  std::exception_ptr failure;
  try {
    unlocked([&] { wait.run(); });
  } catch (...) {
    failure = std::current_exception();
  }
  streams.finish(wait);
  if (failure) std::rethrow_exception(failure);

  if (!order.stream) parts_.retired.note_device_wait(order.most_to_unmap);
  // A capture may have begun during the wait. Nothing is unmapped in one, but idle pages may move.
  const bool in_capture =
      order.purpose == WaitFor::kFreedBeforeCapture || capturing(order.stream ? caller_ : nullptr);
  if (order.stream && !in_capture) streams.poll_all();
  parts_.pools.drain_destroyed(destructions, !order.in_background);
  in_capture ? parts_.collector.finish_deferred_frees() : parts_.collector.use_progress(caller_);
  if (!order.stream) parts_.pools.undrain_plain();
  return activity() != before || streams.device_waits_under_way();
}

bool Section::run_deferred_releases() noexcept {
  bool any = false;
  for (; const DeferredRelease* release = parts_.segments.start_deferred(); any = true) {
    leave_driver();
    parts_.segments.end_deferred(release, unlocked([&] { return release->run(parts_.gpu); }));
    ++gate_.releases_ended;
    gate_.releases_ended.notify_all();
  }
  return any;
}

// A request that comes from inside a release does not wait, since the other threads might be waiting for it.
bool Section::await_deferred_releases() noexcept {
  if (run_deferred_releases()) return true;
  if (!parts_.segments.has_deferred() || parts_.segments.this_thread_has_deferred()) return false;
  most_deferred_ = std::max(most_deferred_, parts_.segments.deferred_count());
  if (releases_awaited_ >= Tuning::kMostDeviceWaits * most_deferred_) return false;
  ++releases_awaited_;
  unlocked([this, ended = gate_.releases_ended.load()] { gate_.releases_ended.wait(ended); });
  return true;
}

bool Section::await_errand() noexcept {
  const unsigned ended = gate_.errands_ended;
  if (ended == gate_.errands_begun) return false;
  unlocked([&] { gate_.errands_ended.wait(ended); });
  return true;
}

}  // namespace repage
