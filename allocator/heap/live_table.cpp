#include "allocator/heap/live_table.h"

namespace repage {

void LiveTable::reserve() {
  if (has_room()) return;
  std::pmr::vector<Block*> old(buckets_.size() * 2, nullptr, buckets_.get_allocator());
  old.swap(buckets_);
  --shift_;
  room_ *= 2;
  count_ = 0;
  for (Block* head : old) {
    for (Block *block = head, *next = nullptr; block; block = next) {
      next = block->next_;
      insert(block);
    }
  }
}

}  // namespace repage
