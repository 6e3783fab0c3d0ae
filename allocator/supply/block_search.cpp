#include "allocator/supply/block_search.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/supply/reuse.h"
#include "allocator/supply/wait_choice.h"

namespace repage {

Step BlockSearch::meet(Section& held, Effort effort) {
  if (effort != Effort::kOrdinary) return is_too_large() ? Step::kShort : grow(held, effort);
  const Step step = begin_round(held);
  return step != Step::kShort || is_too_large() ? step : search_the_card(held);
}

Step BlockSearch::wait_for_memory(Section& held) {
  // A wait that cannot make room on the card may still free some in the overflow.
  if (is_too_large() || (!could_fit(*held, Effort::kIntoHeadroom) && !may_overflow(*held)))
    return Step::kShort;
  // Old addresses that an earlier wait has freed may be in the way, or keep a handle from being released.
  if (has_waited_for_device() && !miss_.capturing && held->retired.note_device_wait()) {
    held->retired.unmap_unused();
    return Step::kAgain;
  }
  std::optional<WaitOrder> order;
  if (!miss_.capturing && may_wait_for_a_stream(*held)) {
    const size_t lacking = excess(miss_.size, held->budget.for_pool(pool()));
    if (Timeline* stream = stream_worth_waiting_for(held->streams, held->pools, held->retired, miss_.cache,
                                                    lacking, &held->memory))
      order = WaitOrder{stream};
  }
  if (!order && (order = next_device_wait(*held))) {
    // Every stream is asked, so that each that is being captured is known.
    if (held.capturing() || miss_.capturing) order->purpose = WaitFor::kFreedBeforeCapture;
    // As in PyTorch, a retry is a wait for the whole device. Trainers warn of those.
    if (!has_waited_for_device()) held->usage.count_retry();
  }
  if (!order && out_of_addresses_) std::rethrow_exception(out_of_addresses_);
  if (!order) return Step::kShort;
  segment_refused_ = false;
  order->most_to_unmap = held->policy.most_to_unmap();
  return wait(held, *order);
}

Step BlockSearch::meet_elsewhere(Section& held) {
  if (is_too_large() || !may_overflow(*held)) return Step::kShort;
  return found(*held, order_.overflow->take(held, miss_));
}

void BlockSearch::start_over() {
  Need::start_over();
  segment_refused_ = false;
  stamped_ = nullptr;
}

// Looks in the stream's own cache, which needs no driver, and tells the program of the first miss.
Step BlockSearch::begin_round(Section& held) {
  miss_ = order_.miss(held);
  const auto has = [this](uint64_t flag) { return (order_.request.flags & flag) != 0; };
  terms_ = {.bytes = miss_.size,
            .optional = has(REPAGE_FW_OPTIONAL),
            .may_wait = !has(REPAGE_FW_AT_ONCE),
            .may_enter_headroom =
                !has(REPAGE_FW_OPTIONAL) || !held->settings().spill || has(REPAGE_FW_INTO_HEADROOM),
            .under_cap = true,
            .may_spill = order_.overflow != nullptr,
            .may_unmap = false};
  if (!miss_.size) return Step::kMet;
  if (is_too_large()) return Step::kShort;
  held->pools.live_blocks().reserve();
  if (pool().watches_for_captures() && !order_.ahead) {
    held.use_driver();
    if (held->streams.capture_under_way(&miss_.timeline(), {})) held->pools.note_captured(pool());
  }
  if (!miss_.adds && (block_ = take_own(miss_))) return Step::kMet;
  if (miss_.timeline().is_transient()) {
    held->handles_suffice =
        held->streams.separate() && held->policy.is_too_much_orphaned(held->collector.orphaned_bytes());
  }
  if (std::exchange(has_missed_, true)) return Step::kShort;
  held->usage.count_miss();
  const auto hook = on_miss_;
  if (!hook.function) return Step::kShort;
  held.leave_driver();
  held.unlocked([&] { hook.function(hook.user); });
  return Step::kAgain;
}

Step BlockSearch::search_the_card(Section& held) {
  Timeline& own = miss_.timeline();
  miss_.capturing = held.capturing(held.caller()) || (has_waited_for_device() && held.capturing());
  terms_.may_unmap = !miss_.capturing;
  if (own.was_capturing() && pool().keeps_pages()) held->pools.note_captured(pool());
  // What this request unmaps waits for the work that was queued on its stream when it began.
  if (std::exchange(stamped_, &own) != &own) began_ = own.stamp();
  miss_.began = began_;
  const bool surveyed = has_waited() || miss_.capturing || held->collector.collect_for_miss(own, miss_.size);
  if (miss_.at && clear_the_way(held) == Step::kAgain) return Step::kAgain;

  const size_t releasing = held->segments.deferred_bytes();
  const auto is_over = [&](Step step) {
    return step != Step::kShort || held->segments.deferred_bytes() > releasing;
  };
  if (!has_waited()) {
    if (must_wait_to_move(*held) && !held.capturing())
      return wait(held, {.most_to_unmap = held->policy.most_to_unmap()});
    if (const Step step = without_waiting(held); is_over(step)) return step;
  }
  miss_.reach = Reach::kEverywhere;
  if (!surveyed) held->collector.collect(&own);
  if (const Step step = without_waiting(held); is_over(step)) return step;
  return found(*held, borrow(miss_, held->pools));
}

// A buffer must have the addresses after its end, even if another stream gave them up only just now.
Step BlockSearch::clear_the_way(Section& held) {
  constexpr const char* kWaiting = "waiting for a buffer's other stream";
  for (Address at = *miss_.at; at < *miss_.at + miss_.size;) {
    Block* block = locate(miss_.heap().first_block(), at);
    if (block->state() == State::kRetired)
      fail(REPAGE_DRIVER_ERROR, "the buffer's addresses cannot be unmapped yet");
    if (block->state() != State::kFree || block->home() == miss_.cache) {
      at = block->end();
    } else if (is_unused(block)) {
      at = miss_.heap().adopt(block, *miss_.cache)->end();
    } else {
      held.refuse_in_capture(kWaiting, &miss_.timeline());
      const bool for_stream = timeline_of(block).has_fence() && !held->streams.separate();
      if (!for_stream) held.refuse_in_capture(kWaiting);
      held.wait({for_stream ? &timeline_of(block) : nullptr});
      return Step::kAgain;
    }
  }
  return Step::kShort;
}

Step BlockSearch::without_waiting(Section& held) {
  if (!miss_.adds) {
    Block* block = take_own(miss_);
    if (!block) block = take_unused(miss_, held->streams.unowned(), held->idle.best_donors());
    if (block) return found(*held, block);
  }
  out_of_addresses_ = nullptr;
  const Step step = grow(held, Effort::kOrdinary);
  if (step != Step::kShort || miss_.reach == Reach::kNear || out_of_addresses_) return step;
  held->idle.join_unused_blocks(miss_.timeline());
  return grow(held, Effort::kOrdinary);
}

Step BlockSearch::grow(Section& held, Effort effort) {
  if (effort == Effort::kOrdinary && must_leave_idle_pages(*held)) return Step::kShort;
  try {
    return pool().paged() ? found(*held, held->remapper.map_for(miss_, effort)) : add_segment(held, effort);
  } catch (const Error& error) {
    if (error.status() != REPAGE_OUT_OF_ADDRESS_SPACE || effort == Effort::kInsist) throw;
    out_of_addresses_ = std::current_exception();  // other streams may be about to leave some
    return Step::kShort;
  }
}

Step BlockSearch::add_segment(Section& held, Effort effort) {
  Pool& pool = this->pool();
  const bool may_unmap = held->remapper.may_unmap(miss_);
  const size_t least = round_up(miss_.span(), held->gpu.page_size());
  size_t size = held->policy.segment_size(miss_.span());
  if (size > pool.room_under_cap()) size = least;
  for (Heap& heap : pool.heaps()) {
    const size_t over = excess(size, pool.room_under_cap());
    if (over && pool.gives_memory_away() && may_unmap) held->idle.release(heap, over);
  }
  if (size > pool.room_under_cap()) return Step::kShort;
  if (!held->make_room(pool, size, effort, may_unmap)) {
    const bool fits = least != size && held->make_room(pool, least, effort, may_unmap);
    // A program's own allocator may give host or managed memory, so only the limit keeps it from being asked.
    const bool may_be_elsewhere = pool.has_programs_allocator();
    if (!fits && !(may_be_elsewhere && held->budget.held() + least <= held->budget.limit()))
      return Step::kShort;
    size = least;
  }
  if (pool.has_custom_allocator()) return segment_refused_ ? Step::kShort : ask_for_segment(held, size);
  miss_.heap().prepare_region();
  const auto address = held->segments.allocate(size);
  if (!address) return Step::kShort;
  miss_.heap().add_segment({*address, size}, *miss_.cache);
  held->budget.note_growth();
  return found(*held, take_own(miss_));
}

// Asks the pool's custom allocator, and adds what that gives to the request's cache.
Step BlockSearch::ask_for_segment(Section& held, size_t size) {
  const SegmentSource source = pool().source();
  CUstream stream = miss_.timeline().name().handle;
  SegmentStore::Receipt receipt = held->segments.new_receipt();
  void* pointer = nullptr;
  held.unlocked([&] { attempt([&] { pointer = source.allocate(source.user, size, stream); }); });
  if ((segment_refused_ = !pointer)) return Step::kAgain;
  const Range segment{to_address(pointer), size};
  try {
    miss_.heap().prepare_region();
  } catch (...) {
    held->segments.reject(std::move(receipt), source, segment);
    throw;
  }
  held->segments.add(std::move(receipt), segment);
  miss_.heap().add_segment(segment, *miss_.cache);
  held->budget.note_growth();
  held->policy.note_miss(held->usage.awake_bytes(), miss_.size);
  return Step::kAgain;
}

Step BlockSearch::found(Parts& parts, Block* block) {
  if (!(block_ = block)) return Step::kShort;
  parts.policy.note_miss(parts.usage.awake_bytes(), miss_.size);
  return Step::kMet;
}

// Whether the `slack` setting asks for a move, and too many old addresses are still mapped for another.
bool BlockSearch::must_wait_to_move(Parts& parts) const {
  return parts.streams.separate() && !miss_.capturing &&
         !parts.policy.may_retire_more(parts.retired.bytes()) &&
         parts.budget.within_slack(miss_.size, miss_.size) < miss_.size;
}

// Whether the request should take the headroom, and not idle pages over which a graph may yet replay.
bool BlockSearch::must_leave_idle_pages(const Parts& parts) const {
  if (!parts.pools.any_serves_a_graph() || parts.settings().spill) return false;
  const size_t with_its_ends = miss_.span() + Tuning::kHandlesAtEnds;
  return with_its_ends > parts.budget.on_card(&pool()) && parts.has_room_with_headroom(&pool(), miss_.size);
}

bool BlockSearch::may_overflow(const Parts& parts) const {
  return order_.overflow && order_.overflow->is_open(parts);
}

}  // namespace repage
