#include "allocator/device/lanes.h"

#include <optional>

#include "allocator/base/error.h"

namespace repage {

Lanes::Lanes(const Context& own, std::pmr::memory_resource* memory)
    : device_(own.ordinal()),
      context_(own.get()),
      all_(memory),
      by_stream_(memory),
      erased_transients_(memory),
      primaries_(memory),
      spare_events_(memory) {
  Lane& lane = all_.emplace_back(memory);
  lane.status = Lane::Status::kClosed;
  lane.clock = 0;
  lane.users = 1;
  lane.device = device_;
  lane.context = context_;
}

Lanes::~Lanes() {
  for (const Lane& lane : all_) {
    for (const Lane::Fence& fence : lane.fences) driver().event_destroy.undo(fence.event);
  }
  for (const auto& [context, fences] : spare_events_) {
    for (const Lane::Fence& fence : fences) driver().event_destroy.undo(fence.event);
  }
}

Lane* Lanes::find(const StreamName& name, int device) {
  const auto found = by_stream_.find(key_of(name, device));
  if (found == by_stream_.end()) return nullptr;
  Lane& lane = *found->second;
  if (!lane.name.matches(name)) {
    // Its stream was destroyed, and the driver has given the handle to a new one.
    lane.status = Lane::Status::kTransient;
    unlist(lane);
    return nullptr;
  }
  if (name.id) lane.name.id = name.id;
  if (name.context) driver().context_current(&lane.named_in);
  return &lane;
}

CUcontext Lanes::primary_context(int device) {
  return primaries_.try_emplace(device, device, nullptr).first->second.get();
}

Lane& Lanes::open(const StreamName& name, int device) {
  std::pmr::list<Lane> fresh(all_.get_allocator());
  Lane& lane = fresh.emplace_back(all_.get_allocator().resource());
  lane.name = name;
  lane.device = device;
  lane.context = device == device_ ? context_ : primary_context(device);
  lane.context_checked = name.is_default() && !name.context;
  if (name.context) driver().context_current(&lane.named_in);
  const auto earlier = erased_transients_.find(name.handle);
  const bool was_transient =
      earlier != erased_transients_.end() && name.matches({name.handle, earlier->second});
  if (name.is_relative() || was_transient) lane.status = Lane::Status::kTransient;
  by_stream_.emplace(key_of(name, device), &lane);
  all_.splice(all_.end(), fresh);
  return lane;
}

Lane& Lanes::get(const StreamName& name, int device) {
  Lane* lane = find(name, device);
  if (!lane) lane = &open(name, device);
  if (!lane->context_checked) {
    const DriverScope scope(lane->named_in ? lane->named_in : lane->context);
    if (!is_capturing(*lane)) check_context(*lane);
  }
  if (device == device_) recent_ = lane;
  return *lane;
}

namespace {

// Makes current the context in which the lane's handle means its stream.
std::optional<DriverScope> naming(const Lane& lane, CUcontext current) {
  CUcontext wanted = lane.named_in ? lane.named_in : lane.context;
  return wanted == current ? std::nullopt : std::optional<DriverScope>(std::in_place, wanted);
}

}  // namespace

bool Lanes::is_capturing(Lane& lane) {
  const auto elsewhere = naming(lane, context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().stream_capturing.unchecked(lane.name.handle, &status);
  if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    lane.status = Lane::Status::kTransient;  // destroyed behind our back
  }
  // The null stream refuses the question while a stream that it synchronises with is captured.
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    fail_driver_call(driver().stream_capturing.name, result);
  }
  return lane.capturing = result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// A stream of another context needs that context's events.
void Lanes::check_context(Lane& lane) {
  if (lane.context_checked) return;
  const auto elsewhere = naming(lane, context_);
  CUcontext context = ordinary_context_of(lane.name.handle);
  lane.context = context ? context : primary_context(lane.device);
  lane.context_checked = true;
}

void Lanes::fence(Lane& lane) {
  if (!lane.needs_fence() || is_capturing(lane)) return;
  check_context(lane);
  auto& spare = spare_events_[lane.context];
  if (spare.empty()) {
    std::pmr::list<Lane::Fence> fresh(1, spare.get_allocator());
    const DriverScope owner(lane.context);
    driver().event_create(&fresh.front().event, unsigned{CU_EVENT_DISABLE_TIMING});
    spare.splice(spare.end(), fresh);
  }
  {
    const auto elsewhere = naming(lane, context_);
    driver().event_record(spare.front().event, lane.name.handle);
  }
  // If another thread has just begun to capture the stream, the event is part of its graph and proves
  // nothing.
  if (is_capturing(lane)) return;
  spare.front().epoch = lane.clock++;
  lane.fences.splice(lane.fences.end(), spare, spare.begin());
}

void Lanes::close(Lane& lane) {
  lane.stamp();
  fence(lane);
  if (lane.needs_fence()) fail(REPAGE_CAPTURING, "a stream cannot be forgotten while it is being captured");
  lane.clock = lane.stamped;
  lane.status = Lane::Status::kClosed;
  unlist(lane);
}

void Lanes::pass_first_fence(Lane& lane) {
  auto& spare = spare_events_.at(lane.context);
  lane.reached = std::max(lane.reached, lane.fences.front().epoch);
  if (!separate_) lane.passed = lane.reached;
  spare.splice(spare.begin(), lane.fences, lane.fences.begin());
}

void Lanes::poll(Lane& lane) {
  while (!lane.fences.empty() &&
         driver().event_query.unless(CUDA_ERROR_NOT_READY, lane.fences.front().event)) {
    pass_first_fence(lane);
  }
}

void Lanes::wait(Lane& lane) {
  if (lane.fences.empty()) return;
  driver().event_wait(lane.fences.back().event);
  while (!lane.fences.empty()) pass_first_fence(lane);
}

void Lanes::wait_for_all(bool has_room) {
  device_wait_.run(has_room);
  std::pmr::vector<CUcontext> done(1, context_, all_.get_allocator());
  for (const Lane& lane : all_) {
    if (std::ranges::count(done, lane.context) || (lane.settled() && !lane.users)) continue;
    done.push_back(lane.context);
    const DriverScope elsewhere(lane.context);
    device_wait_.run(has_room || lane.device != device_);
  }
  for (Lane& lane : all_) {
    while (!lane.fences.empty()) pass_first_fence(lane);
    lane.passed = lane.reached = std::max(lane.reached, lane.stamped);
    if (lane.needs_fence()) ++lane.clock;
    lane.capturing = false;
  }
}

void Lanes::unlist(Lane& lane) {
  const auto found = by_stream_.find(key_of(lane.name, lane.device));
  if (found != by_stream_.end() && found->second == &lane) by_stream_.erase(found);
  if (recent_ == &lane) recent_ = nullptr;
}

void Lanes::erase(Lane& lane) {
  const auto listed = by_stream_.find(key_of(lane.name, lane.device));
  if (listed != by_stream_.end() && listed->second == &lane && !lane.name.is_default())
    erased_transients_[lane.name.handle] = lane.name.id;
  unlist(lane);
  all_.remove_if([&lane](const Lane& other) { return &other == &lane; });
}

void Lanes::validate() const {
  for (const Lane& lane : all_) {
    require(lane.stamped <= lane.clock, "no block is stamped with a future epoch");
    require(lane.status == Lane::Status::kClosed || lane.reached < lane.clock,
            "an open epoch has not passed");
    Epoch last = lane.reached;
    for (const Lane::Fence& fence : lane.fences) {
      require(fence.epoch > last, "fences are in order");
      last = fence.epoch;
    }
    for (const Use& use : lane.waiting)
      require(use.block->state == State::kPending, "only pending blocks wait");
  }
}

}  // namespace repage
