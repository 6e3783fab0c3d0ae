#include "allocator/supply/budget.h"

#include "allocator/base/host_memory.h"

namespace repage {

// What others take of the headroom is not ours to give back: a neighbour could have all of our cache that
// way.
size_t Budget::headroom_owed() {
  const size_t free = gpu_.memory_info().free;
  return headroom_taken_ = std::min(headroom_taken_, excess(soft_headroom(free), free));
}

size_t Budget::limit() const {
  const Settings& settings = policy_.settings();
  return std::min(bound(settings.limit, gpu_.capacity()), bound(settings.fraction, gpu_.capacity()));
}

size_t Budget::allowed_of(size_t free) const {
  const size_t under_limit = excess(limit(), held() + segments_.deferred_bytes());
  return round_down(std::min(excess(free, hard_headroom()), under_limit), gpu_.page_size());
}

Budget::Room Budget::room(const Pool* taker, Effort effort) const {
  const MemoryInfo info = gpu_.memory_info();
  const size_t own = taker ? taker->owed() : 0;
  const auto share_of = [&](size_t free) {
    const size_t room = allowed_of(free);
    return round_down(std::max(excess(room, usage_.owed() - own), std::min(room, own)), gpu_.page_size());
  };
  const size_t most = share_of(effort == Effort::kInsist ? excess(info.total, held()) : info.free);
  const size_t bytes =
      effort == Effort::kOrdinary ? share_of(excess(info.free, soft_headroom(info.free))) : most;
  return {bytes, most - bytes};
}

size_t Budget::within_slack(size_t room, size_t size) const {
  // A graph may have captured any block that was live at the time, and replay it after it was freed.
  // PyTorch's allocator leaves such a block mapped until memory runs out, so Repage does too.
  if (pools_.any_serves_a_graph()) return room;
  return policy_.room_within_slack(held(), room, usage_.awake_bytes(), size);
}

size_t Budget::on_host(size_t given_back) const {
  const Settings& settings = policy_.settings();
  const size_t held = pages_.held(Tier::kHost);
  if (settings.spill && !settings.spill_is_auto)
    return round_down(excess(settings.spill, held), gpu_.page_size());
  const HostMemory host = HostMemory::read(gpu_.host_node());
  return round_down(std::min(excess(host.share(local_ranks()), held), host.spare() + given_back),
                    gpu_.page_size());
}

}  // namespace repage
