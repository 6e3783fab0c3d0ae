#pragma once

#include <map>
#include <unordered_map>

#include "allocator/streams/wait.h"

namespace repage {

// What the allocator's pools say about captures. One that allocates does so from a graph pool or through a
// route.
struct CaptureHints {
  bool routed = false;       // a framework routes requests to a pool now
  bool graph_pools = false;  // a graph pool is open
};

// What a wait for the device is to make safe.
enum class WaitFor : uint8_t {
  kFreedMemory,
  // The same during a capture. What may have been freed in it does not pass, since captured work has not run.
  kFreedBeforeCapture,
  // Live memory too, which streams of other devices may be using if they were recorded.
  kAllMemory
};

// The timelines of all the streams that an allocator has met, their events, and the frees that wait for them.
//
// Invariant: nothing else names a stream to the driver, and it never names one that may have been destroyed.
// Where a member takes a `caller`, that is the stream which the current call names, and which therefore
// exists; it may be null. Members that call the driver run inside a DriverScope, unless they say otherwise.
class StreamTracker {
 public:
  StreamTracker(const Context& own, std::pmr::memory_resource* memory);
  StreamTracker(const StreamTracker&) = delete;
  StreamTracker& operator=(const StreamTracker&) = delete;
  ~StreamTracker();

  // While streams are separate, a fence proves too little, because a stream that we have never met may still
  // read a freed block (docs/design/streams.md). Only a wait for the device then lets epochs pass.
  void keep_separate(bool separate) { separate_ = separate; }
  bool separate() const { return separate_; }
  // Whether the program has promised to forget each stream before it destroys it. Without that promise, a
  // created stream is transient unless its framework says that it lasts.
  void trust_streams(bool trust) { trusts_streams_ = trust; }

  // ---- Streams (stream_tracker.cpp) ----

  // These two take a stream that the current call names, and run outside any DriverScope.
  Timeline& timeline_for(void* stream, int device, Naming naming, bool transient);
  Timeline* find(void* stream);
  // Has no stream, so its free blocks are anybody's.
  Timeline& unowned() { return timelines_.front(); }
  const Timeline& unowned() const { return timelines_.front(); }
  size_t size() const { return timelines_.size(); }
  auto begin() { return timelines_.begin(); }
  auto end() { return timelines_.end(); }
  // The stream is about to be destroyed. This records its last fence.
  void close(Timeline& timeline);
  // Whether the stream is gone or may be, and nothing depends on its timeline any more.
  static bool is_disposable(const Timeline& timeline);
  void erase(std::pmr::list<Timeline>::iterator timeline);

  // ---- Captures and progress (progress.cpp) ----

  // While this is true, nothing may be polled, waited for or unmapped. Without `ask_all` or a hint of a
  // capture elsewhere, only the caller is asked.
  bool capture_under_way(Timeline* caller, CaptureHints hints, bool ask_all = false);
  // Call these when the first route begins and the last one ends. A transient stream cannot be asked about
  // its capture.
  void captures_may_begin() noexcept;
  void captures_have_ended() noexcept;
  std::optional<Moment> last_route_ended() const { return last_route_ended_; }

  // Fences the streams on which something depends, and sees which fences have completed. Never waits.
  void catch_up(const Timeline* caller);
  // The same, for the streams that freed blocks wait for because of record_stream.
  void catch_up_on_deferred_frees(const Timeline* caller);
  // The same for one stream, which the current call names.
  void catch_up_on(Timeline& caller) { catch_up(caller, &caller); }
  // Sees which fences have completed, of all streams or only of forgotten ones.
  void poll_all();
  void poll_closed();

  // ---- Waits (wait.cpp) ----

  // For the stream's last fence.
  Wait prepare_wait(Timeline& timeline);
  // For all work on our device. `has_room` says whether the card has a page to spare (see DeviceWait).
  Wait prepare_device_wait(bool has_room, WaitFor purpose);
  // Call it once for each wait, whether or not that ran and succeeded.
  void finish(Wait& wait) noexcept;
  // How far a wait for the device that was prepared now would take the timeline.
  static Epoch last_epoch_covered(const Timeline& timeline, WaitFor purpose);
  // A timeline without a stream, whose last stamp passes with the next wait for the device. No cache hit can
  // touch the free blocks that it is given.
  Timeline& add_keeper();
  // Each may hold a page of the card.
  size_t device_waits_under_way() const { return device_waits_under_way_; }

  // ---- record_stream (recorded_uses.cpp) ----

  // Notes that `user` uses a live block. Returns false if that was known.
  bool record_use(BlockKey block, Timeline& user, bool lasts_until_free);
  // The block, which has recorded uses, is being freed. Runs outside any DriverScope.
  void defer_free(BlockKey block) noexcept;
  bool is_deferred(BlockKey block) const { return uses_.contains(block); }
  bool has_deferred_frees() const { return first_deferring_ != nullptr; }
  // Calls `reuse(block)` for each freed block that no stream uses any more. If that throws, the block waits
  // on. So does one for which `serves_a_graph(block)`, while a use of it may be part of a capture.
  template <class Reuse, class ServesAGraph>
  void finish_deferred_frees(Reuse&& reuse, ServesAGraph&& serves_a_graph) {
    for (Timeline** link = &first_deferring_; *link;) {
      Timeline& timeline = **link;
      auto& deferred = timeline.deferred_;
      for (auto use = deferred.begin(); use != deferred.end() && use->epoch <= timeline.finished_;) {
        if (timeline.may_be_captured(*use) && serves_a_graph(use->block)) {
          ++use;
          continue;
        }
        const auto uses = uses_.find(use->block);
        if (uses->second.unfinished == 1) reuse(uses->first);
        if (--uses->second.unfinished == 0) uses_.erase(uses);
        use = deferred.erase(use);
        timeline.release();
      }
      if (timeline.deferred_.empty()) {
        *link = timeline.next_deferring_;
      } else {
        link = &timeline.next_deferring_;
      }
    }
  }
  // Visits each RecordedUse that a freed block waits for.
  template <class Visit>
  void for_each_deferred_use(Visit&& visit) const {
    for (const Timeline& timeline : timelines_) {
      for (const RecordedUse& use : timeline.deferred_) visit(use);
    }
  }

  uint64_t stream_waits() const { return stream_waits_; }
  uint64_t device_waits() const { return device_waits_; }
  size_t token_bytes() const;
  // `blocks` says how many blocks and retired ranges belong to each timeline.
  void validate(std::unordered_map<const Timeline*, size_t> blocks) const;

 private:
  struct Key {
    CUstream handle;
    uint64_t thread;
    uint64_t context;
    int device;

    bool operator==(const Key&) const = default;
    size_t operator()(const Key& key) const {
      return reinterpret_cast<uintptr_t>(key.handle) + key.thread + (key.context << 20) +
             static_cast<size_t>(key.device);
    }
  };
  struct Uses {
    std::pmr::list<RecordedUse> of_live_block;
    size_t unfinished = 0;  // once the block is freed
  };

  static Key key_of(const StreamName& name, int device) {
    return {name.handle, name.thread, name.context, device};
  }
  Timeline* find(const StreamName& name, int device);
  Timeline& open(const StreamName& name, int device);
  void learn_lifetime(Timeline& timeline, Naming naming, bool transient) const;
  void unlist(Timeline& timeline);
  void orphan(Timeline& timeline);
  void forget_destroyed_contexts();
  CUcontext primary_context(int device);
  void learn_context(Timeline& timeline);
  std::optional<DriverScope> scope_for_naming(const Timeline& timeline) const;

  static bool may_name(const Timeline& timeline, const Timeline* caller);
  bool ask_if_capturing(Timeline& timeline);
  void fence(Timeline& timeline);
  void catch_up(Timeline& timeline, const Timeline* caller);
  void poll(Timeline& timeline);
  void pass_first_fence(Timeline& timeline);
  void hold(const Wait& wait);

  const Context& own_;
  bool separate_ = false;
  bool trusts_streams_ = true;
  std::optional<Moment> last_route_ended_;
  std::pmr::list<Timeline> timelines_;
  Timeline* first_deferring_ = nullptr;  // a chain of those that freed blocks wait for
  std::pmr::unordered_map<Key, Timeline*, Key> by_stream_;
  // The ids of transient streams whose timelines have been erased, by handle: they stay transient if met
  // again.
  std::pmr::unordered_map<CUstream, uint64_t> erased_transients_;
  std::pmr::unordered_map<BlockKey, Uses> uses_;
  std::pmr::map<int, Context> primaries_;
  std::pmr::map<CUcontext, unsigned long long> foreign_contexts_;  // the program's own, with their ids
  std::pmr::map<CUcontext, std::pmr::list<Timeline::Fence>> spare_events_;
  std::pmr::vector<CUevent> awaited_;  // must not be recorded again, even once they have completed
  std::pmr::list<DeviceWait> tokens_;  // those that no wait has borrowed
  size_t device_waits_under_way_ = 0;
  uint64_t stream_waits_ = 0;
  uint64_t device_waits_ = 0;
};

}  // namespace repage
