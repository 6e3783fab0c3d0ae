#include "allocator/engine/audit.h"

#include <unordered_map>

#include "allocator/base/error.h"

namespace repage {
namespace {

struct Totals {
  std::unordered_map<const Handle*, Address> active_addresses;
  std::unordered_map<const Timeline*, size_t> users;
  size_t retired = 0, backed = 0, mapped = 0, spilled = 0;
};

void check_pages_under(const Block* block, bool may_lack_pages, const Parts& parts, Totals& totals) {
  const bool in_use = block->state() == State::kLive || block->state() == State::kPending;
  size_t mapped = 0;
  for (const auto& [address, handle] : parts.pages.overlapping(block->range())) {
    const size_t part = block->range().overlap({address, handle->size}).size;
    mapped += part;
    if (block->state() == State::kRetired) {
      require(part == handle->size, "retired ranges are whole mappings");
      continue;
    }
    require(block->state() != State::kHole, "nothing is mapped in a hole");
    require(totals.active_addresses.try_emplace(&*handle, address).first->second == address,
            "a handle has one active address");
    require(handle->tier == tier_of(block), "a block lies wholly on one tier");
  }
  if (in_use) {
    require(block->has(kSpilled) == (tier_of(block) == Tier::kHost), "a block on host pages is marked");
    totals.spilled += block->has(kSpilled) ? block->size() : 0;
  }
  totals.mapped += mapped;
  if (block->state() != State::kHole && !may_lack_pages)
    require(mapped == block->size(), "a block is wholly mapped");
}

}  // namespace

void audit(const Parts& parts, const Unspill& unspill) {
  parts.pages.validate();
  parts.pools.validate();
  Totals totals;
  size_t reserved = 0, in_segments = 0;
  parts.pools.for_each_block([&](const Heap& heap, const Block* block) {
    const Pool& pool = pool_of(heap);
    if (pool.paged()) check_pages_under(block, pool.asleep() || unspill.has_a_gap(), parts, totals);
    (pool.paged() ? reserved : in_segments) += block->size();
    if (block->is_backed() && tier_of(block) == Tier::kDevice) totals.backed += block->size();
    if (block->state() == State::kRetired) ++totals.retired;
    if (block->state() != State::kFree && block->state() != State::kHole) ++totals.users[&timeline_of(block)];
    if (block->state() == State::kPending)
      require(parts.streams.is_deferred(const_cast<Block*>(block)), "a pending block waits");
  });
  parts.streams.validate(std::move(totals.users));
  const Counters& counters = parts.usage.now();
  require(totals.retired == parts.retired.count(), "retired ranges are listed");
  require(totals.spilled == counters.spilled.now(), "spilled bytes are counted");
  size_t stand_ins = 0;
  for (const Pool& pool : parts.pools) stand_ins += pool.away().blocks[0] + pool.away().blocks[1];
  require(
      totals.backed + totals.spilled + stand_ins == counters.reserved.now() + parts.usage.sleeping_bytes(),
      "backed bytes are counted");
  require(counters.reserved.now() >= counters.active_bytes.now(), "what is in use is reserved");
  require(totals.mapped + unspill.spare_bytes() == parts.pages.mapped_bytes(),
          "every mapping lies under a block");
  require(in_segments == parts.segments.held(), "segments are counted");
  // A reservation that the driver would not take back has no region.
  require(reserved <= parts.pages.reserved_bytes(), "reserved addresses are counted");
}

}  // namespace repage
