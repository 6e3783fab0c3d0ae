#pragma once

#include "allocator/supply/need.h"
#include "allocator/supply/order.h"

namespace repage {

// The need of a request that missed its cache. It looks for a free block, and otherwise has pages mapped or a
// segment added.
class BlockSearch final : public Need {
 public:
  BlockSearch(const Order& order, const Hook<void(void*)>& on_miss)
      : Need(order.pool), order_(order), on_miss_(on_miss) {}

  // A taken block, once the need is met.
  Block* block() const { return block_; }

  size_t new_live_bytes() const override { return order_.ahead ? 0 : order_.size(); }
  Step meet(Section& held, Effort effort) override;
  Step wait_for_memory(Section& held) override;
  Step meet_elsewhere(Section& held) override;
  void start_over() override;

 private:
  Step begin_round(Section& held);
  Step search_the_card(Section& held);
  Step clear_the_way(Section& held);
  Step without_waiting(Section& held);
  Step grow(Section& held, Effort effort);
  Step add_segment(Section& held, Effort effort);
  Step ask_for_segment(Section& held, size_t size);
  Step found(Parts& parts, Block* block);
  bool must_wait_to_move(Parts& parts) const;
  bool must_leave_idle_pages(const Parts& parts) const;
  bool may_overflow(const Parts& parts) const;
  bool is_too_large() const { return miss_.span() > FreeIndex::kLargestRequest; }

  const Order& order_;
  const Hook<void(void*)>& on_miss_;
  Miss miss_{};  // of this round
  Block* block_ = nullptr;
  bool has_missed_ = false;
  bool segment_refused_ = false;  // by the pool's custom allocator, since memory last came free
  const Timeline* stamped_ = nullptr;
  Epoch began_ = 0;
  std::exception_ptr out_of_addresses_;
};

}  // namespace repage
