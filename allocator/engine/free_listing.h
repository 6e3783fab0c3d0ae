#pragma once

#include "allocator/backing/page_store.h"
#include "allocator/heap/heap.h"

namespace repage {

// Makes a pending block free. A block with host pages has to be cut where its tier changes, which takes host
// memory. The constructor gets that, so that nothing can fail once the free has begun.
class FreeListing {
 public:
  // `timeline` is the stream on which the block will be free.
  FreeListing(Block* block, Timeline& timeline, const PageStore& pages) : block_(block) {
    if (!block->has(kSpilled)) return;
    on_host_.emplace(pages.host_parts_of(block->range()));
    host_ = &heap_of(block).cache_for(timeline, Tier::kHost);
    heap_of(block).reserve_records(2 * on_host_->size());
  }

  void commit() const noexcept {
    if (on_host_) return heap_of(block_).make_free(block_, *on_host_, *host_);
    heap_of(block_).make_free(block_);
  }

 private:
  Block* block_;
  std::optional<std::pmr::vector<Range>> on_host_;
  Cache* host_ = nullptr;
};

}  // namespace repage
