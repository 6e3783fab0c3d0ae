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

bool is_custom(const Pool& pool) { return !pool.paged() && pool.has_custom_allocator(); }

// A pool's custom allocator may unmap its segments without telling anybody, as vLLM's sleep mode does. It may
// also hand out host memory.
bool is_device_memory(Address address) {
  unsigned type = CU_MEMORYTYPE_DEVICE;
  const CUresult result = driver().pointer_attribute.unchecked(
      &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, reinterpret_cast<CUdeviceptr>(to_pointer(address)));
  return result != CUDA_ERROR_INVALID_VALUE && type == CU_MEMORYTYPE_DEVICE;
}

// Adds the blocks to `account`, and returns the bytes of custom allocators that are not on the card. Of those
// that seem to be, at most `room_for_custom` can: the driver calls managed memory the device's wherever it
// is.
size_t add_blocks(const View& view, size_t room_for_custom, repage_fw_shortage& account) {
  size_t elsewhere = 0;
  view.pools.for_each_block([&](const Heap& heap, const Block* block) {
    if (!block->is_backed()) return;
    const Pool& pool = pool_of(heap);
    size_t bytes = bytes_on_card(view, block);
    if (is_custom(pool)) {
      bytes = std::min(bytes, room_for_custom);
      room_for_custom -= bytes;
      elsewhere += block->size() - bytes;
    }
    if (block->state() == State::kLive) {
      account.live += bytes;
      if (bytes) rank(account, block);
    } else if (block->state() == State::kPending) {
      account.pending += bytes;
    } else if (pool.keeps_pages()) {
      account.pooled += bytes;
    }
  });
  return elsewhere;
}

// The driver knows only what is used. Some of that is Repage's although this allocator does not count it.
void divide_the_rest(const View& view, size_t rest, repage_fw_shortage& account) {
  const size_t own = view.pages.held(Tier::kDevice) + view.segments.from_driver();
  account.other_allocators = std::min(rest, excess(Tally::of_process(account.device), own));
  rest -= account.other_allocators;
  const size_t on_the_way_back = std::min(rest, view.segments.deferred_bytes());
  account.pooled += on_the_way_back;
  account.outside = rest - on_the_way_back;
}

// Fills `account`, and returns what add_blocks() does.
size_t account_for(const View& view, const MemoryInfo& info, repage_fw_shortage& account) {
  size_t custom = 0;
  for (const Pool& pool : view.pools) custom += is_custom(pool) ? pool.reserved() : 0;
  const size_t held = view.room.held();
  const size_t elsewhere = add_blocks(view, excess(info.total, info.free + excess(held, custom)), account);
  const size_t on_card = excess(held, elsewhere);
  account.total = std::max(info.total, on_card);
  account.idle = view.idle.bytes();
  for (const Pool& pool : view.pools)
    account.pooled += pool.limits().minimum ? excess(view.idle.bytes_in(pool), pool.surplus()) : 0;
  account.stranded = excess(on_card, account.live + account.pending + account.pooled + account.idle);
  account.free = std::min(info.free, account.total - on_card);
  divide_the_rest(view, account.total - on_card - account.free, account);
  const size_t within_reach =
      excess(view.policy.room_on_device(info.free, held), view.usage.owed()) + account.idle + account.pending;
  account.shortfall = std::max(excess(account.request, within_reach), kQuantum);
  return elsewhere;
}

}  // namespace

size_t bytes_on_card(const View& view, const Block* block) {
  const Pool& pool = pool_of(block);
  if (pool.paged()) return view.pages.bytes_in(block->range(), Tier::kDevice);
  return !is_custom(pool) || is_device_memory(block->address()) ? block->size() : 0;
}

Shortage describe_shortage(const View& view, size_t request, bool may_spill, bool for_torch) {
  const DriverScope scope(view.gpu.context());
  repage_fw_shortage account{};
  account.request = request;
  account.device = view.gpu.ordinal();
  account.spilled = view.usage.now().spilled.now();
  const size_t elsewhere = account_for(view, view.gpu.memory_info(), account);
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
          // An aligned block may need a page more.
          .host_needed =
              view.pages.held(Tier::kHost) + round_up(request, view.gpu.page_size()) + view.gpu.page_size(),
          .asleep = view.residency.sleeping_bytes(),
          .elsewhere = elsewhere};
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
