#include "allocator/engine/shortage.h"

#include <utility>

namespace repage {
namespace {

void rank(repage_fw_shortage& account, const Block* block) {
  repage_fw_block candidate = describe_block(block);
  for (repage_fw_block& kept : account.largest) {
    if (candidate.size > kept.size) std::swap(candidate, kept);
  }
}

repage_fw_shortage account_for(const View& view, size_t request, const MemoryInfo& info) {
  repage_fw_shortage account{};
  view.pools.for_each_block([&](const Heap& heap, const Block* block) {
    if (!block->is_backed()) return;
    const Pool& pool = pool_of(heap);
    const size_t bytes = pool.paged() ? view.pages.bytes_in(block->range(), Tier::kDevice) : block->size();
    if (block->state() == State::kLive) {
      account.live += bytes;
      if (bytes) rank(account, block);
    } else if (block->state() == State::kPending) {
      account.pending += bytes;
    } else if (pool.keeps_pages()) {
      account.pooled += bytes;
    }
  });
  const size_t held = view.room.held();
  account.request = request;
  account.total = std::max(info.total, held);
  account.idle = view.idle.bytes();
  account.stranded = excess(held, account.live + account.pending + account.pooled + account.idle);
  account.free = std::min(info.free, account.total - held);
  account.outside = account.total - held - account.free;
  const size_t within_reach = view.policy.room_on_device(info.free, held) + account.idle + account.pending;
  account.shortfall = std::max(excess(request, within_reach), kQuantum);
  return account;
}

}  // namespace

Shortage describe_shortage(const View& view, size_t request, bool may_spill, bool for_torch) {
  const DriverScope scope(view.gpu.context());
  const repage_fw_shortage account = account_for(view, request, view.gpu.memory_info());
  const Policy& policy = view.policy;
  const size_t held = view.room.held();
  const auto& probe = view.gpu.host_pages_known();
  return {.account = account,
          .context = &view.gpu.owner(),
          .for_torch = for_torch,
          .settings = policy.settings(),
          .capacity = view.gpu.capacity(),
          .limit = policy.limit(),
          .headroom = policy.headroom(),
          .withheld = excess(account.free, policy.room_on_device(account.free, held)),
          .limit_binds = excess(policy.limit(), held) < excess(account.free, policy.headroom()),
          .has_pages = view.gpu.has_pages(),
          .may_spill = may_spill,
          .host_pages_failure = probe && !probe->kind ? std::optional(probe->failure) : std::nullopt,
          .host_held = view.pages.held(Tier::kHost),
          .spilled = view.usage.now().spilled.now()};
}

repage_fw_block describe_block(const Block* block) {
  const bool free = block->state() == State::kFree;
  const repage_fw_block_state state = free                             ? REPAGE_FW_BLOCK_FREE
                                      : block->state() == State::kLive ? REPAGE_FW_BLOCK_LIVE
                                                                       : REPAGE_FW_BLOCK_PENDING;
  return {to_pointer(block->address()), block->size(), free ? 0 : block->requested(),
          timeline_of(block).name().handle, state};
}

}  // namespace repage
