#include "allocator/engine/reclaimer.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/engine/reuse.h"
#include "allocator/engine/wait_choice.h"

namespace repage {

void Reclaimer::obtain(Miss& miss, Search& search) {
  Timeline& own = miss.timeline();
  miss.capturing = collector_.capture_under_way(&own) ||
                   (search.device_waits.count && collector_.capture_under_way(nullptr));
  if (own.was_capturing() && miss.pool().keeps_pages()) pools_.note_captured(miss.pool());
  // What this request unmaps waits for the work that was queued on its stream when it began.
  if (std::exchange(search.stamped, &own) != &own) search.began = own.stamp();
  miss.began = search.began;
  search.surveyed = search.has_waited() || miss.capturing || collector_.collect_for_miss(own, miss.size);
  for (const auto way : {&Reclaimer::by_clearing_the_way, &Reclaimer::from_nearby, &Reclaimer::from_anywhere,
                         &Reclaimer::by_borrowing, &Reclaimer::by_waiting, &Reclaimer::by_freeing_segments,
                         &Reclaimer::as_a_last_resort}) {
    const size_t releasing = segments_.deferred_bytes();
    if ((this->*way)(miss, search) || segments_.deferred_bytes() > releasing) return;
  }
}

bool Reclaimer::make_room(const Pool& taker, size_t bytes, bool may_release, Effort effort) {
  const size_t on_device = room_.on_device(&taker, effort);
  if (bytes > on_device + room_.unused()) return false;
  const size_t freely = room_.within_slack(on_device, bytes);
  if (bytes <= freely || !may_release) return bytes <= on_device;
  const size_t released = idle_.release(bytes - freely, IdleMemory::Kind::kPages);
  // Freeing a segment waits for the device, so segments are kept until memory is short.
  if (bytes > on_device + released) idle_.release(bytes - on_device - released, IdleMemory::Kind::kSegments);
  return bytes <= room_.on_device(&taker, effort);
}

std::optional<WaitOrder> Reclaimer::next_device_wait(const Pool& taker, size_t bytes, DeviceWaits& waits) {
  if (waits.count == 0) {
    if (!device_wait_would_help(streams_, pools_, retired_)) return {};
    ++waits.count;
    return WaitOrder{};
  }
  // Other threads have used the memory that the last wait was to free, or have taken it.
  if (!waits.disturbed || waits.count == Tuning::kMostDeviceWaits) return {};
  const size_t room = room_.on_device(&taker);
  const size_t ends = 2 * Tuning::kHandleSizes.front();
  const size_t own = taker.releases_when_short() ? excess(taker.reserved(), taker.live()) : 0;
  if (bytes > room + in_tokens() + idle_.bytes_after_waiting() + own + retired_.bytes() + ends) return {};
  ++waits.count;
  return WaitOrder{.set_aside = excess(bytes + ends, std::min(room, taker.room_under_cap())),
                   .taker = &taker};
}

std::optional<WaitOrder> Reclaimer::next_wait_of_trim(Search& search, bool like_cuda_free) {
  if (search.device_waits.count) return {};
  if (!search.has_waited()) collector_.collect(nullptr);
  Timeline* stream = nullptr;
  for (Timeline& timeline : streams_) {
    if (!stream && timeline.has_deferred_frees() && timeline.has_fence()) stream = &timeline;
  }
  const bool can_release = !stream && (idle_.bytes_after_waiting() || retired_.hold_memory());
  if (can_release) stream = stream_worth_waiting_for(streams_, pools_, retired_, nullptr, 0, memory_);
  if (stream && may_wait_for_a_stream(search)) return ++search.stream_waits, WaitOrder{stream};
  if (!can_release || !(like_cuda_free || device_wait_would_help(streams_, pools_, retired_))) return {};
  return ++search.device_waits.count, WaitOrder{};
}

void Reclaimer::trim(size_t keep) {
  segments_.retry_refused();
  idle_.join_unused_blocks(streams_.unowned());
  idle_.release(keep ? excess(idle_.bytes(), keep) : kUnlimited);
  pools_.for_each_heap([this](const Pool& pool, Heap& heap) {
    if (!pool.keeps_pages() && heap.role() != Heap::Role::kBuffer) idle_.release_addresses(heap);
  });
  collector_.sweep(nullptr);
  if (!keep) policy_.forget_peak();
}

bool Reclaimer::from_nearby(Miss& miss, Search& search) {
  if (search.has_waited()) return false;
  if ((search.block = take_own(miss))) return true;
  miss.grows = policy_.note_recurrence(pools_.awake_bytes(), miss.size);
  return without_waiting(miss, search);
}

bool Reclaimer::from_anywhere(Miss& miss, Search& search) {
  miss.reach = Reach::kEverywhere;
  miss.grows = false;
  if (!search.surveyed) collector_.collect(&miss.timeline());
  return without_waiting(miss, search);
}

bool Reclaimer::without_waiting(Miss& miss, Search& search) {
  if ((search.block = take_own(miss))) return true;
  if ((search.block = take_unused(miss, streams_.unowned(), idle_.best_donors()))) return true;
  search.out_of_addresses = nullptr;
  try {
    if (grow(miss, Effort::kOrdinary, search)) return true;
    if (miss.reach == Reach::kNear) return false;
    idle_.join_unused_blocks(miss.timeline());
    return grow(miss, Effort::kOrdinary, search);
  } catch (const Error& error) {
    if (error.status() != REPAGE_OUT_OF_ADDRESS_SPACE) throw;
    search.out_of_addresses = std::current_exception();  // other streams may be about to leave some
    return false;
  }
}

bool Reclaimer::by_borrowing(Miss& miss, Search& search) { return (search.block = borrow(miss, pools_)); }

bool Reclaimer::by_waiting(Miss& miss, Search& search) {
  if (miss.size > room_.on_device(&miss.pool()) + room_.unused() + in_tokens()) {
    // No wait would make room on the card, though one may free host pages.
    if (!may_spill(miss)) return false;
    if ((search.block = take_on_host(miss))) return true;
  }
  if (!miss.capturing && may_wait_for_a_stream(search)) {
    const size_t lacking =
        excess(miss.size, std::min(room_.on_device(&miss.pool()), miss.pool().room_under_cap()));
    if (Timeline* stream =
            stream_worth_waiting_for(streams_, pools_, retired_, miss.cache, lacking, memory_)) {
      search.wait_wanted = WaitOrder{stream};
      ++search.stream_waits;
    }
  }
  if (!search.wait_wanted &&
      (search.wait_wanted = next_device_wait(miss.pool(), miss.size, search.device_waits))) {
    // Every stream is asked, so that each that is being captured is known.
    if (collector_.capture_under_way(nullptr) || miss.capturing)
      search.wait_wanted->purpose = WaitFor::kFreedBeforeCapture;
  }
  if (!search.wait_wanted) return false;
  // As in PyTorch, a retry is a wait for the whole device. Trainers warn of those.
  if (!search.wait_wanted->stream && search.device_waits.count == 1) usage_.count_retry();
  search.segment_refused = false;
  return true;
}

bool Reclaimer::by_freeing_segments(Miss& miss, Search& /*search*/) {
  if (miss.capturing) return segments_.has_deferred();
  if (miss.pool().paged()) idle_.release(kUnlimited, IdleMemory::Kind::kSegments);
  if (miss.pool().releases_when_short() && !segments_.has_deferred()) {
    for (Heap& heap : miss.pool().heaps()) idle_.release(heap);
  }
  // They go back only once the lock is released, and the request then starts over.
  return segments_.has_deferred();
}

bool Reclaimer::as_a_last_resort(Miss& miss, Search& search) {
  if (search.out_of_addresses) std::rethrow_exception(search.out_of_addresses);
  if (may_spill(miss) && (search.block = take_on_host(miss))) return true;
  return !policy_.headroom() && grow(miss, Effort::kInsist, search);
}

bool Reclaimer::grow(const Miss& miss, Effort effort, Search& search) {
  if (miss.pool().paged()) return (search.block = remapper_.map_for(miss, effort));
  return add_segment(miss, effort, search);
}

bool Reclaimer::add_segment(const Miss& miss, Effort effort, Search& search) {
  const size_t least = round_up(miss.span(), gpu_.page_size());
  size_t size = policy_.segment_size(miss.span());
  if (size > miss.pool().room_under_cap()) size = least;
  for (Heap& heap : miss.pool().heaps()) {
    const size_t over = excess(size, miss.pool().room_under_cap());
    if (over && miss.pool().gives_memory_away() && remapper_.may_unmap(miss)) idle_.release(heap, over);
  }
  if (size > miss.pool().room_under_cap()) return false;
  if (!make_room(miss.pool(), size, remapper_.may_unmap(miss), effort)) {
    const bool fits = least != size && make_room(miss.pool(), least, remapper_.may_unmap(miss), effort);
    // A program's own allocator may give host or managed memory, so only the limit keeps it from being asked.
    const bool may_be_elsewhere = miss.pool().has_programs_allocator();
    if (!fits && !(may_be_elsewhere && room_.held() + least <= policy_.limit())) return false;
    size = least;
  }
  if (miss.pool().has_custom_allocator()) {
    if (!search.segment_refused) search.segment_wanted = size;
    return !search.segment_refused;
  }
  miss.heap().prepare_region();
  const auto address = segments_.allocate(size);
  if (!address) return false;
  miss.heap().add_segment({*address, size}, *miss.cache);
  room_.note_growth();
  return (search.block = take_own(miss));
}

// What other threads' waits for the device may have of the card, until they end.
size_t Reclaimer::in_tokens() const {
  return streams_.device_waits_under_way() * round_up(DeviceWait::kDeviceTokenBytes, gpu_.page_size());
}

// Other threads may keep recording new fences, so there must be an end to it.
bool Reclaimer::may_wait_for_a_stream(const Search& search) const {
  return search.stream_waits < 2 * streams_.size();
}

bool Reclaimer::may_spill(const Miss& miss) const { return miss.may_spill && policy_.settings().spill; }

Block* Reclaimer::take_on_host(Miss miss) {
  attempt([&] { gpu_.host_pages(!miss.capturing); });
  if (const auto& probe = gpu_.host_pages_known(); !probe || !probe->kind) return nullptr;
  miss.cache = &miss.heap().cache_for(miss.timeline(), Tier::kHost);
  miss.reach = Reach::kEverywhere;
  if (Block* block = take_spilled(miss)) return block;
  return remapper_.map_for(miss, Effort::kOrdinary);
}

// A buffer must have the addresses after its end, even if another stream gave them up only just now.
bool Reclaimer::by_clearing_the_way(Miss& miss, Search& search) {
  if (!miss.at) return false;
  constexpr const char* kWaiting = "waiting for a buffer's other stream";
  for (Address at = *miss.at; at < *miss.at + miss.size;) {
    Block* block = locate(miss.heap().first_block(), at);
    if (block->state() == State::kRetired)
      fail(REPAGE_DRIVER_ERROR, "the buffer's addresses cannot be unmapped yet");
    if (block->state() != State::kFree || block->home() == miss.cache) {
      at = block->end();
    } else if (is_unused(block)) {
      at = miss.heap().adopt(block, *miss.cache)->end();
    } else {
      collector_.refuse_in_capture(&miss.timeline(), kWaiting);
      const bool for_stream = timeline_of(block).has_fence() && !streams_.separate();
      if (!for_stream) collector_.refuse_in_capture(nullptr, kWaiting);
      search.wait_wanted = WaitOrder{for_stream ? &timeline_of(block) : nullptr};
      return true;
    }
  }
  return false;
}

}  // namespace repage
