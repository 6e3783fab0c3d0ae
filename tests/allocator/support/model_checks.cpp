// What the model expects of the allocator.

#include <cstring>

#include "tests/allocator/support/model.h"

namespace repage::test {

// A call that sabotage has hit must have recovered or failed clearly, harmed nothing, and work next time.
repage_status Model::call(const Call& function, bool lasting) {
  if (!saboteur_ || saboteur_->struck()) return function();
  const repage_status status = saboteur_->run(function, lasting);
  if (!saboteur_->struck() || status == REPAGE_OK) return status;
  check(status != REPAGE_INTERNAL_ERROR && std::strlen(repage_last_error()) > 10, "the error is a clear one");
  if (allocator_ && !capturing_) audit();
  return function();
}

// What a request could have if all idle memory were given back. It goes by the physical allocations that the
// simulator shows under live blocks and pinned pools, so it holds for any choice of handles and places.
Model::Room Model::room() {
  std::vector<repage_fw_segment> segments;
  const auto keep = [](void* user, const repage_fw_segment* segment) {
    static_cast<decltype(segments)*>(user)->push_back(*segment);
  };
  ok(repage_fw_snapshot(allocator_, keep, &segments));
  std::map<uint64_t, Extent> pinned;
  const auto pin = [&](const std::vector<Extent>& extents) {
    for (const Extent& extent : extents) pinned.emplace(extent.physical, extent);
  };
  for (const Block& block : blocks) pin(block.extents);
  Room left{std::min(setup_.card.capacity - taken_, setup_.limit ? setup_.limit : kUnlimited), setup_.spill};
  for (const Pool& pool : pools) {
    if (pool.asleep) left.host = 0;  // its idle host pages stay with it
    for (const repage_fw_segment& segment : segments) {
      if (pool.alive && pool.key && segment.pool_key[0] == pool.key)
        pin(extents_of({to_address(segment.pointer), segment.size}));
    }
  }
  for (const auto& [physical, extent] : pinned) {
    size_t& tier = extent.on_host ? left.host : left.device;
    tier = excess(tier, extent.physical_size);
  }
  return {round_down(left.device, kPage), round_down(left.host, kPage)};
}

// `size` counts against the budget, and `span` is what the request may need to be aligned.
bool Model::granted(repage_status status, const Pool& pool, size_t size, size_t span, bool may_spill) {
  const bool over_budget = pool.budget && pool.live + size > pool.budget;
  if (pool.asleep || over_budget) {
    check((pool.asleep && status == REPAGE_ASLEEP) || (over_budget && status == REPAGE_OVER_BUDGET),
          "a pool that is asleep or over budget refuses");
    return false;
  }
  if (status != REPAGE_OUT_OF_MEMORY) {
    ok(status);
    return true;
  }
  const repage_fw_shortage& s = *repage_fw_last_shortage();
  check(s.live + s.pending + s.pooled + s.stranded + s.idle + s.other_allocators + s.outside + s.free ==
            setup_.card.capacity,
        "the parts of an out-of-memory error add up");
  const Room left = room();
  const size_t available = std::max(left.device, may_spill && is_paged(pool) ? left.host : 0);
  if (span <= available) {
    throw Failure("refused with " + std::to_string(available) + " bytes to be had: " + repage_last_error());
  }
  return false;
}

void Model::check_statistics() {
  const repage_stats now = stats();
  const sim_counters card = sim_read_counters();
  size_t count = 0, spilled = 0;
  for (const Block& block : blocks) {
    count += block.range.size != 0;
    spilled += bytes_of(block.extents, true);
  }
  check(now.live_bytes == live_ && now.live_blocks == count, "live blocks are counted");
  check(now.peak_live_bytes == peak_live_, "the peak is counted");
  check(now.held_bytes == card.device_bytes && now.host_held_bytes + now.sleep_host_bytes == card.host_bytes,
        "memory is counted");
  check(now.handles == card.live_handles + card.live_allocations, "handles are counted");
  check(importing_ || now.address_bytes == card.address_bytes, "addresses are counted");
  check(now.spilled_bytes >= spilled && now.spilled_bytes <= spilled + now.pending_bytes, "spill is counted");
  check(!setup_.limit || now.peak_held_bytes <= setup_.limit, "the limit holds");
  check(now.host_held_bytes <= setup_.spill, "the spill limit holds");
  for (const Pool& pool : pools) {
    if (!pool.alive) continue;
    repage_pool_stats own{};
    own.struct_size = sizeof own;
    ok(repage_get_pool_stats(allocator_, pool.handle, &own));
    check(own.live_bytes == pool.live && own.budget == pool.budget && own.asleep == pool.asleep,
          "a pool's figures are right");
  }
}

void Model::audit() {
  ok(repage_fw_validate(allocator_));
  check_statistics();
  for (const Block& block : blocks) {
    if (!block.pool->asleep) check(extents_of(block.range) == block.extents, "a live block keeps its pages");
    read(block);
  }
  check_no_violation();
}

void Model::empty() {
  while (!blocks.empty()) free(blocks.front());
  for (Pool& pool : pools) {
    if (pool.alive && pool.handle) destroy(pool);
  }
  trim(0);
  // Whatever sabotage kept from the first, the second gives back.
  if (saboteur_) ok(repage_trim(allocator_, 0));
  audit();
  const repage_stats now = stats();
  check(!now.held_bytes && !now.host_held_bytes && !now.sleep_host_bytes && !now.pending_bytes,
        "a trim gives all memory back");
  check(!now.address_bytes, "a trim gives all addresses back");
}

void Model::finish() {
  audit();
  ok(call([&] { return repage_destroy(allocator_); }, false));
  allocator_ = nullptr;
  for (const Stream& stream : streams) ok(cuEventDestroy(stream.event));
  sim_finish_all();
  check_no_violation();
  check_nothing_held();
  check(sim_read_counters().primary_context_retains == contexts_retained_, "the context is released");
}

}  // namespace repage::test
