#include "allocator/supply/shortage.h"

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
size_t add_blocks(const Parts& parts, size_t room_for_custom, repage_fw_shortage& account) {
  size_t elsewhere = 0;
  parts.pools.for_each_block([&](const Heap& heap, const Block* block) {
    if (!block->is_backed()) return;
    const Pool& pool = pool_of(heap);
    size_t bytes = bytes_on_card(parts, block);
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
void divide_the_rest(const Parts& parts, size_t rest, repage_fw_shortage& account) {
  const size_t own = parts.pages.held(Tier::kDevice) + parts.segments.from_driver();
  account.other_allocators = std::min(rest, excess(Tally::of_process(account.device), own));
  rest -= account.other_allocators;
  const size_t on_the_way_back = std::min(rest, parts.segments.deferred_bytes());
  account.pooled += on_the_way_back;
  account.outside = rest - on_the_way_back;
}

// Fills `account`, and returns what add_blocks() does.
size_t account_for(const Parts& parts, const MemoryInfo& info, repage_fw_shortage& account) {
  size_t custom = 0;
  for (const Pool& pool : parts.pools) custom += is_custom(pool) ? pool.reserved() : 0;
  const size_t held = parts.budget.held();
  const size_t elsewhere = add_blocks(parts, excess(info.total, info.free + excess(held, custom)), account);
  const size_t on_card = excess(held, elsewhere);
  account.total = std::max(info.total, on_card);
  account.idle = parts.idle.bytes();
  for (const Pool& pool : parts.pools)
    account.pooled += pool.limits().minimum ? excess(parts.idle.bytes_in(pool), pool.surplus()) : 0;
  account.stranded = excess(on_card, account.live + account.pending + account.pooled + account.idle);
  account.free = std::min(info.free, account.total - on_card);
  divide_the_rest(parts, account.total - on_card - account.free, account);
  const size_t within_reach =
      excess(parts.budget.allowed_of(info.free), parts.usage.owed()) + account.idle + account.pending;
  account.shortfall = std::max(excess(account.request, within_reach), kQuantum);
  return elsewhere;
}

}  // namespace

size_t bytes_on_card(const Parts& parts, const Block* block) {
  const Pool& pool = pool_of(block);
  if (pool.paged()) return parts.pages.bytes_in(block->range(), Tier::kDevice);
  return !is_custom(pool) || is_device_memory(block->address()) ? block->size() : 0;
}

Shortage describe_shortage(const Parts& parts, size_t request, bool may_spill) {
  repage_fw_shortage account{};
  account.request = request;
  account.device = parts.gpu.ordinal();
  account.spilled = parts.usage.now().spilled.now();
  const size_t elsewhere = account_for(parts, parts.gpu.memory_info(), account);
  const Budget& budget = parts.budget;
  const size_t held = parts.budget.held();
  const auto& probe = parts.gpu.host_pages_known();
  return {.account = account,
          .context = &parts.gpu.owner(),
          .for_torch = parts.serves_torch,
          .settings = parts.settings(),
          .capacity = parts.gpu.capacity(),
          .limit = budget.limit(),
          .headroom = budget.hard_headroom(),
          .withheld = excess(account.free, budget.allowed_of(account.free)),
          .limit_binds = excess(budget.limit(), held) < excess(account.free, budget.hard_headroom()),
          .has_pages = parts.gpu.has_pages(),
          .may_spill = may_spill,
          .host_pages_failure = probe && !probe->kind ? std::optional(probe->failure) : std::nullopt,
          // An aligned block may need a page more.
          .host_needed = parts.pages.held(Tier::kHost) + round_up(request, parts.gpu.page_size()) +
                         parts.gpu.page_size(),
          .asleep = parts.usage.sleeping_bytes(),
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
