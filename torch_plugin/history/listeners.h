// Connects the core's events to those who want them: the recorded history, trace trackers, `repage
// record` and `repage run --report`. It also keeps the out-of-memory observers.
#pragma once

#include <optional>

#include "history.h"
#include "holders.h"
#include "levels.h"
#include "tap.h"

namespace repage::adapter {

// What is recorded of one device.
struct Watched {
  Watched(repage_allocator* core, History& history) : core(core), history(history), levels(core) {}

  repage_allocator* const core;
  History& history;
  Holders holders;
  Levels levels;
};

// PyTorch turns history on, or attaches a tracker, for all devices at once. The adapter opens a device only
// at its first request, so this class remembers those choices and applies them to each device as it is added.
class Listeners {
 public:
  void add_device(Watched& device) {
    const std::lock_guard lock(mutex_);
    device.history.configure(options_);
    for (const auto& tracker : trackers_) device.history.attach(tracker);
    devices_.push_back(&device);
    connect();
    if (reporting_) device.levels.start();
  }

  // Records levels and holders for the rest of the process. Call it before any device is opened.
  void record_for_report() {
    const std::lock_guard lock(mutex_);
    reporting_ = true;
    connect();
  }

  // Call it after each allocation of the slow path, with no lock held: it may take the GIL.
  void on_allocated(Watched& device, void* pointer, size_t size) const {
    if (!finds_holders()) return;
    const bool history_takes_the_gil = when_.load() != trace::RecordContext::NEVER;
    or_say("recording who holds a block",
           [&] { device.holders.add(pointer, size, SourceLines::here(history_takes_the_gil)); });
    if (reporting_) device.levels.sample(size);
  }

  bool finds_holders() const {
    return SourceLines::available() && (reporting_ || when_.load() != trace::RecordContext::NEVER);
  }

  void record_history(const HistoryOptions& options) {
    TORCH_CHECK(options.when == trace::RecordContext::NEVER || options.recorder != nullptr,
                "Recording stacks needs a context recorder.");
    const std::lock_guard lock(mutex_);
    options_ = options.enabled ? options : HistoryOptions{};
    recorder_ = options_.recorder;
    when_ = options_.when;
    recording_ = options_.enabled;
    if (!options.enabled || options.clear) annotations_.clear();
    if (options.enabled && !clock_) clock_.emplace();
    for (Watched* device : devices_) device->history.configure(options_);
    connect();
  }

  void attach_tracker(const trace::AllocatorTraceTracker& tracker) {
    const std::lock_guard lock(mutex_);
    trackers_.push_back(tracker);
    for (Watched* device : devices_) device->history.attach(tracker);
    connect();
  }

  void attach_observer(cca::OutOfMemoryObserver observer) {
    const std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
  }

  std::vector<cca::OutOfMemoryObserver> observers() {
    const std::lock_guard lock(mutex_);
    return observers_;
  }

  bool recording() const { return recording_; }

  // Returns this thread's call stack if the history is recording stacks at `level` or above, and otherwise
  // null. It takes the GIL, so never call it with the core's lock held.
  Context gather(trace::RecordContext level) const {
    const trace::CreateContextFn recorder = recorder_;
    return recorder != nullptr && when_.load() >= level ? recorder() : nullptr;
  }

  void annotate(const std::vector<std::pair<std::string, std::string>>& metadata) {
    if (!recording()) return;
    trace::AnnotationEntry entry(c10::cuda::current_device(), c10::getApproximateTime());
    for (const auto& [name, value] : metadata) entry.recordUserMetadata(name, value);
    const std::lock_guard lock(mutex_);
    append(annotations_, std::move(entry), options_.most_entries);
  }

  // Finishes a snapshot: adds the user's annotations, and converts the time of every entry from CPU cycles to
  // microseconds since 1970.
  void complete(cca::SnapshotInfo& snapshot) {
    const std::lock_guard lock(mutex_);
    if (!recording() || !clock_) return;
    snapshot.external_annotations.assign(annotations_.begin(), annotations_.end());
    const auto convert = [to_nanoseconds = clock_->makeConverter()](auto& entries) {
      for (auto& entry : entries) entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
    };
    convert(snapshot.external_annotations);
    for (auto& entries : snapshot.device_traces) convert(entries);
  }

 private:
  static void on_event(void* user, const repage_fw_event* event) {
    auto& device = *static_cast<Watched*>(user);
    Tap::on_event(device.history.device(), *event);
    if (event->action == REPAGE_FW_FREE_REQUESTED) device.holders.remove(event->pointer);
    or_say("recording an allocator event", [&] { device.history.on_event(*event); });
  }

  // Reporting events slows the core down, so its hook is set only while something listens.
  void connect() {
    const bool stacks = options_.enabled || reporting_;
    if (stacks && !stacks_wanted_) stacks_wanted_.emplace();
    if (!stacks) stacks_wanted_.reset();
    const bool wanted = stacks || !trackers_.empty() || Tap::loaded();
    for (Watched* device : devices_) {
      check(repage_fw_set_event_hook(device->core, wanted ? &on_event : nullptr, device));
      if (!finds_holders()) device->holders.clear();  // frees may go unseen from now on
    }
  }

  std::mutex mutex_;
  std::vector<Watched*> devices_;
  HistoryOptions options_;
  std::atomic<bool> reporting_{false};
  std::atomic<bool> recording_{false};
  std::atomic<trace::CreateContextFn> recorder_{nullptr};
  std::atomic<trace::RecordContext> when_{trace::RecordContext::NEVER};
  std::optional<SlowPathGuard> stacks_wanted_;
  std::optional<c10::ApproximateClockToUnixTimeConverter> clock_;
  std::deque<trace::AnnotationEntry> annotations_;
  std::vector<trace::AllocatorTraceTracker> trackers_;
  std::vector<cca::OutOfMemoryObserver> observers_;
};

}  // namespace repage::adapter
