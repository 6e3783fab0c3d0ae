// Checkpoints of a private pool, which torch.compile(mode="reduce-overhead") uses.
//
// Its CUDA graphs share one pool and form a tree. Say that graph B was captured after graph A, and now C is
// to follow A instead. Replaying A allocates nothing, so before C is captured, the pool must be told again
// which blocks were live at the end of A. A checkpoint is that list of blocks.
#pragma once

#include <unordered_set>

#include "../base/segments.h"
#include "../base/streams.h"
#include "private_pools.h"

namespace repage::adapter {

class Checkpoint final : public cca::AllocatorState {
 public:
  Checkpoint(PrivatePools& pools, MempoolId_t id) : id_(std::move(id)) {
    const PoolPtr must_exist = pools.pool(id_);  // throws for an unknown id
    live_ = blocks_in(pools.core(), id_, REPAGE_FW_BLOCK_LIVE);
  }

  // Frees every live block of the pool, and then allocates each block of the checkpoint at its old address.
  // The new blocks are returned as DataPtrs with `deleter`.
  cca::CheckpointDelta restore(PrivatePools& pools, Streams& streams, c10::DeleterFnPtr deleter) const {
    const PoolPtr must_exist = pools.pool(id_);
    cca::CheckpointDelta delta;
    for (const auto& [block, pool, paged] : blocks_in(pools.core(), id_, REPAGE_FW_BLOCK_LIVE)) {
      check(repage_free(pools.core(), block.pointer));
      delta.ptrs_freed.push_back(block.pointer);
    }
    finish_pending_frees(pools);
    for (const auto& [block, pool, paged] : live_) {
      const Stream stream = streams.of(static_cast<cudaStream_t>(block.stream), pools.device());
      const repage_request request = request_for(block.requested, stream, pools.part(id_, paged)->handle());
      check(repage_fw_allocate_at(pools.core(), &request, block.pointer));
      delta.dataptrs_allocd.emplace_back(block.pointer, block.pointer, deleter,
                                         c10::Device(c10::kCUDA, pools.device()));
    }
    return delta;
  }

 private:
  // A block that another stream used stays pending after its free, and its address cannot be allocated yet.
  void finish_pending_frees(PrivatePools& pools) const {
    if (blocks_in(pools.core(), id_, REPAGE_FW_BLOCK_PENDING).empty()) return;
    const c10::cuda::CUDAGuard on_device(pools.device());
    c10::cuda::device_synchronize();
    counters_of(pools.core(), true);
  }

  MempoolId_t id_;
  std::vector<FoundBlock> live_;
};

// Whether the pool's live blocks start at exactly the addresses in `expected`.
inline bool live_blocks_are(PrivatePools& pools, MempoolId_t id, const std::unordered_set<void*>& expected) {
  const PoolPtr must_exist = pools.pool(id);
  const auto live = blocks_in(pools.core(), id, REPAGE_FW_BLOCK_LIVE);
  const auto is_expected = [&](const FoundBlock& found) { return expected.contains(found.block.pointer); };
  return live.size() == expected.size() && std::all_of(live.begin(), live.end(), is_expected);
}

}  // namespace repage::adapter
