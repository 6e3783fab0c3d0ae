// record_stream: a freed block waits until each stream that was recorded on it has passed the point of the
// free.

#include <utility>

#include "allocator/base/error.h"
#include "allocator/streams/stream_tracker.h"

namespace repage {

bool StreamTracker::record_use(BlockKey block, Timeline& user, bool lasts_until_free) {
  // All the host memory is taken here, so that the free needs none.
  std::pmr::list<RecordedUse> fresh(1, RecordedUse{&user, block, 0, lasts_until_free}, uses_.get_allocator());
  auto& known = uses_.try_emplace(block, Uses{std::pmr::list<RecordedUse>(uses_.get_allocator())})
                    .first->second.of_live_block;
  if (std::ranges::count(known, &user, &RecordedUse::user)) return false;
  known.splice(known.end(), fresh);
  user.retain();
  return true;
}

// The fences are recorded now, because a later one could stand behind work that has nothing to do with the
// block. One that cannot be, in a capture or after a driver error, is made up for by the next catch_up().
// That of a stream which may have been destroyed waits for a call that names the stream, or for a device
// wait.
void StreamTracker::defer_free(BlockKey block) noexcept {
  Uses& uses = uses_.find(block)->second;
  uses.unfinished = uses.of_live_block.size();
  while (!uses.of_live_block.empty()) {
    RecordedUse& use = uses.of_live_block.front();
    Timeline& user = *use.user;
    use.epoch = user.stamp();
    if (user.deferred_.empty()) user.next_deferring_ = std::exchange(first_deferring_, &user);
    user.deferred_.splice(user.deferred_.end(), uses.of_live_block, uses.of_live_block.begin());
    attempt([&] {
      const bool exists = user.name_.is_relative()
                              ? name_stream(own_, user.name_.handle).matches(user.name_)
                              : user.status_ == Timeline::Status::kOpen || use.lasts_until_free;
      if (!exists) return;
      const DriverScope scope(own_.get());
      fence(user);
    });
  }
}

}  // namespace repage
