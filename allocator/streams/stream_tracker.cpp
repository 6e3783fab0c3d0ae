// Which timeline a stream has, from when it is first met until it is gone.

#include "allocator/streams/stream_tracker.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

StreamTracker::StreamTracker(const Context& own, std::pmr::memory_resource* memory)
    : own_(own),
      timelines_(memory),
      by_stream_(memory),
      erased_transients_(memory),
      uses_(memory),
      primaries_(memory),
      foreign_contexts_(memory),
      spare_events_(memory),
      awaited_(memory),
      tokens_(memory) {
  Timeline& unowned = timelines_.emplace_back(memory);
  unowned.status_ = Timeline::Status::kClosed;
  unowned.clock_ = 0;
  unowned.device_ = own.ordinal();
  unowned.context_ = own.get();
  unowned.retain();
}

StreamTracker::~StreamTracker() {
  attempt([this] { forget_destroyed_contexts(); });
  for (const Timeline& timeline : timelines_) {
    for (const Timeline::Fence& fence : timeline.fences_) driver().event_destroy.undo(fence.event);
  }
  for (const auto& [context, fences] : spare_events_) {
    for (const Timeline::Fence& fence : fences) driver().event_destroy.undo(fence.event);
  }
}

Timeline& StreamTracker::timeline_for(void* stream, int device, Naming naming, bool transient) {
  StreamName name = name_stream(own_, stream, naming);
  if (device != own_.ordinal())
    name.context = 0;  // another device's default stream is that of its primary context
  Timeline* timeline = find(name, device);
  if (!timeline) {
    timeline = &open(name, device);
    timeline->met_in_capture_ = !name.is_default() && !name.id && !naming.by_handle;
  }
  learn_lifetime(*timeline, naming, transient);
  if (!timeline->context_known_) {
    const DriverScope scope(timeline->named_in_ ? timeline->named_in_ : timeline->context_);
    if (!ask_if_capturing(*timeline)) learn_context(*timeline);
  }
  if (std::exchange(timeline->fence_is_wanted_, false)) {
    const DriverScope scope(own_.get());
    fence(*timeline);
  }
  return *timeline;
}

Timeline* StreamTracker::find(void* stream) { return find(name_stream(own_, stream), own_.ordinal()); }

void StreamTracker::close(Timeline& timeline) {
  timeline.stamp();
  fence(timeline);
  if (timeline.needs_fence())
    fail(REPAGE_CAPTURING, "a stream cannot be forgotten while it is being captured");
  timeline.clock_ = timeline.stamped_;
  timeline.status_ = Timeline::Status::kClosed;
  unlist(timeline);
}

bool StreamTracker::is_disposable(const Timeline& timeline) {
  return timeline.status_ != Timeline::Status::kOpen && !timeline.users_ && timeline.settled() &&
         !timeline.has_fence();
}

void StreamTracker::erase(std::pmr::list<Timeline>::iterator timeline) {
  assert(is_disposable(*timeline));
  if (timeline->listed_ && timeline->lifetime_ == Timeline::Lifetime::kTransient &&
      !timeline->name_.is_default())
    erased_transients_[timeline->name_.handle] = timeline->name_.id;
  unlist(*timeline);
  timelines_.erase(timeline);
}

void StreamTracker::validate(std::unordered_map<const Timeline*, size_t> blocks) const {
  for (const auto& [block, uses] : uses_) {
    require(uses.of_live_block.empty() == (uses.unfinished > 0),
            "a block with uses is either live or waiting");
    for (const RecordedUse& use : uses.of_live_block) ++blocks[use.user];
  }
  ++blocks[&timelines_.front()];
  for (const Timeline& timeline : timelines_) {
    require(timeline.stamped_ <= timeline.clock_, "no block is stamped with a future epoch");
    require(timeline.reusable_ <= timeline.finished_,
            "an epoch is reusable only after its stream has finished it");
    require(timeline.status_ == Timeline::Status::kClosed || timeline.finished_ < timeline.clock_,
            "an open epoch is not finished");
    Epoch last = timeline.finished_;
    for (const Timeline::Fence& fence : timeline.fences_)
      require(fence.epoch > std::exchange(last, fence.epoch), "fences are in order");
    // A request that has let go of the lock holds one more.
    require(timeline.users_ >= blocks[&timeline] + timeline.deferred_.size(), "a timeline counts its users");
  }
}

Timeline* StreamTracker::find(const StreamName& name, int device) {
  const auto found = by_stream_.find(key_of(name, device));
  if (found == by_stream_.end()) return nullptr;
  Timeline& timeline = *found->second;
  // Its stream was destroyed and the driver has given the handle to a new one; or, for all we can tell, it
  // may have been.
  if (!timeline.name_.matches(name) || (name.id && timeline.met_in_capture_ && timeline.is_transient())) {
    orphan(timeline);
    return nullptr;
  }
  if (name.id) timeline.name_.id = name.id;
  if (name.context) driver().context_current(&timeline.named_in_);
  return &timeline;
}

Timeline& StreamTracker::open(const StreamName& name, int device) {
  std::pmr::list<Timeline> fresh(timelines_.get_allocator());
  Timeline& timeline = fresh.emplace_back(timelines_.get_allocator().resource());
  timeline.name_ = name;
  timeline.device_ = device;
  timeline.context_ = device == own_.ordinal() ? own_.get() : primary_context(device);
  timeline.context_known_ = name.is_default() && !name.context;
  if (name.context) driver().context_current(&timeline.named_in_);
  const auto earlier = erased_transients_.find(name.handle);
  const bool was_transient =
      earlier != erased_transients_.end() && name.matches({name.handle, earlier->second});
  if (name.is_relative() || was_transient) timeline.lifetime_ = Timeline::Lifetime::kTransient;
  by_stream_.emplace(key_of(name, device), &timeline);
  timeline.listed_ = true;
  timelines_.splice(timelines_.end(), fresh);
  return timeline;
}

// A stream that anybody has called transient stays so.
void StreamTracker::learn_lifetime(Timeline& timeline, Naming naming, bool transient) const {
  using enum Timeline::Lifetime;
  if (transient) timeline.lifetime_ = kTransient;
  if (timeline.lifetime_ == kUnsaid && (timeline.name_.is_default() || naming.by_handle))
    timeline.lifetime_ = kLasting;
  const bool lasts = timeline.lifetime_ == kLasting || (timeline.lifetime_ == kUnsaid && trusts_streams_);
  timeline.status_ = lasts ? Timeline::Status::kOpen : Timeline::Status::kTransient;
}

void StreamTracker::unlist(Timeline& timeline) {
  if (std::exchange(timeline.listed_, false)) by_stream_.erase(key_of(timeline.name_, timeline.device_));
}

void StreamTracker::orphan(Timeline& timeline) {
  timeline.status_ = Timeline::Status::kTransient;
  unlist(timeline);
}

// Destroying a context finishes its work, and takes its streams and events with it.
void StreamTracker::forget_destroyed_contexts() {
  std::erase_if(foreign_contexts_, [this](const auto& known) {
    const auto& [context, id] = known;
    unsigned long long now = 0;
    const CUresult result = driver().context_id.unchecked(context, &now);
    const bool gone = result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (!gone && (result != CUDA_SUCCESS || now == id)) return false;
    spare_events_.erase(context);
    for (Timeline& timeline : timelines_) {
      if (timeline.context_ != context) continue;
      timeline.fences_.clear();
      timeline.finished_ = std::max(timeline.finished_, timeline.stamped_);
      if (!separate_) timeline.reusable_ = timeline.finished_;
      timeline.split_epoch();
      timeline.context_ = own_.get();
      if (timeline.status_ != Timeline::Status::kClosed) orphan(timeline);
    }
    return true;
  });
}

CUcontext StreamTracker::primary_context(int device) {
  return primaries_.try_emplace(device, device, nullptr).first->second.get();
}

// A stream of another context needs that context's events, and a wait for that context.
void StreamTracker::learn_context(Timeline& timeline) {
  if (timeline.context_known_) return;
  const auto scope = scope_for_naming(timeline);
  CUcontext context = ordinary_context_of(timeline.name_.handle);
  const auto is_this = [context](const auto& primary) { return primary.second.get() == context; };
  if (context && context != own_.get() && std::ranges::none_of(primaries_, is_this)) {
    forget_destroyed_contexts();  // this one may have the handle of such a one
    unsigned long long id = 0;
    driver().context_id(context, &id);
    foreign_contexts_.emplace(context, id);
  }
  timeline.context_ = context ? context : primary_context(timeline.device_);
  timeline.context_known_ = true;
}

// Makes current the context in which the timeline's handle means its stream, unless that is our own.
std::optional<DriverScope> StreamTracker::scope_for_naming(const Timeline& timeline) const {
  CUcontext wanted = timeline.named_in_ ? timeline.named_in_ : timeline.context_;
  return wanted == own_.get() ? std::nullopt : std::optional<DriverScope>(std::in_place, wanted);
}

}  // namespace repage
