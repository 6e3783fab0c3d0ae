// Finds blocks for the program and for the pager's copies, and chooses what leaves the card to make room.
//
// A storage that the plan sends away is saved as soon as it is known that the step will need its room, and is
// dropped only when the room is wanted. If those are not enough, any idle storage may have to go.
#pragma once

#include "plan/coach.h"
#include "roster.h"

namespace repage::paging {

class Room {
 public:
  enum class Urge : uint8_t {
    kAhead,   // a fetch ahead of need, which takes only the room that the plan has made
    kNeeded,  // anything idle may leave for it
  };

  Room(adapter::Device& device, Mover& mover, Roster& roster, std::optional<Coach>& coach)
      : device_(device), mover_(mover), roster_(roster), coach_(coach) {}

  int64_t on_card() const {
    size_t bytes = 0;
    adapter::check(repage_fw_bytes_on_card(device_.core, &bytes));
    return static_cast<int64_t>(bytes);
  }

  // What a plan may fill. The rest is for the ends of blocks that share a page, and for gaps between blocks,
  // without which most requests would have to move pages.
  int64_t measure() {
    capacity_ = on_card() + available();
    return capacity_ - std::max(elbow_room(), std::min(stranded_, capacity_ / kMostSlackPerCard));
  }
  void set_budget(int64_t bytes) { budget_ = bytes; }

  // The plan has no use for it on the card for a while.
  void let_leave(const TrackedPtr& tracked) {
    if (tracked->on_host || !tracked->is_idle()) return;
    auto& queue = tracked->twin != nullptr ? leaving_ : unsaved_;
    if (std::ranges::find(queue, tracked) == queue.end()) queue.push_back(tracked);
  }
  void forget_the_leaving() { leaving_.clear(), unsaved_.clear(); }

  // Starts copies to the host, until so many bytes are away or ready to go.
  void save_ahead(Held& held, int64_t bytes) {
    if (unsaved_.empty()) return;
    int64_t ready = mover_.bytes_away();
    for (const TrackedPtr& it : leaving_) ready += can_drop(*it) ? it->bytes : 0;
    for (int64_t saved = 1; ready < bytes && saved != 0; ready += saved) saved = save_next(held);
    std::erase_if(unsaved_, [&](const TrackedPtr& it) { return it->is_dead || !is_leaving(*it); });
  }

  // A block on the card, or null. `old` is the block that it is to replace, if there is one.
  void* take(Held& held, repage_request request, void* old, Urge urge) {
    const auto size = static_cast<int64_t>(request.size);
    int64_t over = on_card() + size - budget_;
    for (int64_t freed = 1; over + elbow_room() > 0 && freed != 0; over -= freed)
      freed = drop_as_planned(held, over > 0);
    if (urge == Urge::kAhead && over > (capacity_ - budget_) / 2) return nullptr;
    // With no plan to go by, the slack is kept free too.
    if (urge == Urge::kNeeded && over > 0 && coach_->route() == nullptr && !is_hopeless(size))
      evict(held, over);

    for (bool has_waited = false;;) {
      if (void* block = ask(old, request, REPAGE_NO_SPILL | REPAGE_FW_AT_ONCE)) return block;
      const int64_t lacking = size + kEndsOfABlock - available();
      if (lacking > 0) stranded_ = std::max(stranded_, capacity_ - on_card() - available() + kEndsOfABlock);
      if ((lacking > 0 || size > kLargestSmallBlock) && drop_as_planned(held, true) != 0) continue;
      // The pages are there, but they are another stream's, or too large for a small block to be put on. For
      // a large block, the few that lie in gaps between blocks are not worth a wait.
      const int64_t spare = size > kLargestSmallBlock ? elbow_room() : 0;
      if (lacking + spare <= 0 && !std::exchange(has_waited, true)) {
        if (void* block = old == nullptr ? take_from_headroom(request, false) : nullptr) return block;
        if (void* block = ask(old, request, REPAGE_NO_SPILL)) return block;
      }
      if (drop_as_planned(held, true) != 0) continue;
      if (urge == Urge::kAhead) return nullptr;
      coach_->note_surprise(size);
      if (is_hopeless(size) || evict(held, std::max<int64_t>(lacking - kEndsOfABlock, 1)) == 0) break;
    }
    return ask(old, request, REPAGE_NO_SPILL);
  }

  // Returns whether anything left.
  bool make(Held& held, int64_t bytes) {
    return !is_hopeless(bytes) && evict(held, std::max<int64_t>(bytes - available(), 0) + elbow_room()) != 0;
  }

  // A block that is too small to be tracked would stay on the host for good, and so would cuBLAS's workspace.
  // They may have a part of the headroom, until something is found that can leave.
  void* take_from_headroom(const repage_request& request, bool is_workspace) {
    if (!is_workspace &&
        (request.size > kLargestSmallBlock || pages_of_headroom_ * kCardPerPageOfHeadroom >= capacity_))
      return nullptr;
    pages_of_headroom_ += is_workspace ? 0 : 1;
    return ask(nullptr, request,
               REPAGE_NO_SPILL | REPAGE_FW_INTO_HEADROOM | (is_workspace ? 0 : REPAGE_FW_AT_ONCE));
  }

  // A block on host pages, or null. When those run out, the copies of what is on the card give way.
  void* take_on_host(Held& held, const repage_request& request, void* old) {
    for (;;) {
      if (void* block = ask(old, request, REPAGE_PREFER_HOST)) return block;
      auto lacking = static_cast<int64_t>(request.size);
      for (const TrackedPtr& it : mover_.all()) {
        if (lacking <= 0 || it->on_host || it->twin == nullptr || it->borrower ||
            (old != nullptr && is_leaving(*it)))
          continue;
        mover_.discard_twin(held, *it);
        lacking -= it->bytes;
      }
      if (lacking == static_cast<int64_t>(request.size)) return nullptr;
    }
  }

  static repage_request request_like(const Tracked& tracked) {
    return adapter::request_for(static_cast<size_t>(tracked.bytes), {tracked.stream, 0}, nullptr);
  }

 private:
  static constexpr int64_t kMostSlackPerCard = 8;
  static constexpr int64_t kLargestSmallBlock = 1 << 20;  // such blocks share pages of their own
  static constexpr int64_t kEndsOfABlock = 20 << 20;
  static constexpr int64_t kCardPerPageOfHeadroom = 512 << 20;
  static constexpr size_t kRecent = 4;  // calls

  int64_t elbow_room() const { return std::clamp<int64_t>(512 << 20, capacity_ / 32, capacity_ / 16); }

  int64_t available() const {
    size_t bytes = 0;
    adapter::check(repage_fw_available(device_.core, &bytes));
    return static_cast<int64_t>(bytes);
  }

  void* ask(void* old, repage_request request, uint64_t flags) {
    request.flags |= flags | REPAGE_FW_OPTIONAL;
    if (old != nullptr) return mover_.allocate_twin(old, request);
    void* block = nullptr;
    adapter::check(repage_allocate_with(device_.core, &request, &block));
    return block;
  }

  bool save(Held& held, Tracked& tracked) {
    void* block = take_on_host(held, request_like(tracked), tracked.address);
    if (block != nullptr) mover_.save(held, tracked, block);
    return block != nullptr;
  }

  bool is_leaving(const Tracked& tracked) const {
    const Route* route = coach_->route();
    return route != nullptr && tracked.errand && tracked.errand->fetch > route->clock();
  }

  bool can_drop(const Tracked& tracked) const {
    return !tracked.on_host && tracked.twin != nullptr && tracked.is_idle() && is_leaving(tracked);
  }

  // Returns the bytes, or 0 if nothing is left to save.
  int64_t save_next(Held& held) {
    while (!unsaved_.empty()) {
      const TrackedPtr tracked = unsaved_.front();
      unsaved_.pop_front();
      if (tracked->on_host || tracked->twin != nullptr || !tracked->is_idle() || !is_leaving(*tracked))
        continue;
      if (mover_.clear_to_move(held, *tracked) == nullptr || !save(held, *tracked)) continue;
      leaving_.push_back(tracked);
      return tracked->bytes;
    }
    return 0;
  }

  // Returns the bytes. It takes first what needs no wait, and then the copies in the order in which they end.
  int64_t drop_as_planned(Held& held, bool may_save) {
    std::erase_if(leaving_, [&](const TrackedPtr& it) { return !can_drop(*it); });
    if (leaving_.empty() && may_save) save_next(held);
    while (!leaving_.empty()) {
      const auto best = std::ranges::min_element(leaving_, {}, [](const TrackedPtr& it) {
        return std::pair(it->is_unjoined ? it->copy_number : 0, -it->errand->fetch);
      });
      const TrackedPtr tracked = std::exchange(*best, leaving_.back());
      leaving_.pop_back();
      if (c10::StorageImpl* storage = mover_.clear_to_move(held, *tracked)) {
        mover_.drop(held, *tracked, *storage);
        return tracked->bytes;
      }
    }
    return 0;
  }

  // Whether the card would lack room even if every idle storage left. Then none should.
  bool is_hopeless(int64_t size) {
    roster_.vet();
    int64_t room = available();
    for (const TrackedPtr& it : mover_.all()) {
      if (room >= size) break;
      room += it->is_idle() && (!it->on_host || it->twin != nullptr) ? it->bytes : 0;
    }
    return room < size;
  }

  // Higher leaves sooner. With a plan, that is what is needed last. With none, it is what has a good copy and
  // was used last, since a loop over the layers needs that last, and then what has been idle for longest.
  std::tuple<bool, bool, int64_t> readiness(const Tracked& tracked) const {
    const auto idle = static_cast<int64_t>(coach_->now() - tracked.last_used);
    const bool has_copy = tracked.twin != nullptr, has_cooled = idle >= static_cast<int64_t>(kRecent);
    const Route* route = coach_->route();
    if (route == nullptr) return {has_cooled, has_copy, has_copy ? -idle : idle};
    const auto length = static_cast<int64_t>(route->length());
    const int64_t wait = tracked.errand ? std::min(tracked.errand->need - route->clock(), length) : idle;
    return {true, false, std::abs(wait) * (has_copy ? 2 : 1)};
  }

  // Returns the bytes that left, which may be fewer.
  int64_t evict(Held& held, int64_t bytes) {
    std::vector<std::pair<std::tuple<bool, bool, int64_t>, TrackedPtr>> candidates;
    for (const TrackedPtr& it : mover_.all()) {
      if (it->is_idle() && (!it->on_host || it->twin != nullptr)) candidates.emplace_back(readiness(*it), it);
    }
    std::ranges::sort(candidates, std::greater{},
                      [](const auto& it) { return std::pair(it.first, it.second->id); });
    int64_t freed = 0;
    bool host_is_full = false;
    for (const auto& [rank, tracked] : candidates) {
      if (freed >= bytes) break;
      if (tracked->twin == nullptr && !tracked->on_host && !host_is_full &&
          mover_.clear_to_move(held, *tracked) != nullptr)
        host_is_full = !save(held, *tracked);
      // Creating host pages takes long, and another thread may have taken the address meanwhile.
      c10::StorageImpl* storage = tracked->twin != nullptr ? mover_.clear_to_move(held, *tracked) : nullptr;
      if (storage == nullptr) continue;
      tracked->on_host ? mover_.discard_twin(held, *tracked) : mover_.drop(held, *tracked, *storage);
      freed += tracked->bytes;
    }
    return freed;
  }

  adapter::Device& device_;
  Mover& mover_;
  Roster& roster_;
  std::optional<Coach>& coach_;
  std::deque<TrackedPtr> unsaved_;  // in the order of their last use
  std::deque<TrackedPtr> leaving_;  // saved, and still on the card
  int64_t capacity_ = 0;
  int64_t budget_ = 0;
  int64_t stranded_ = 0;  // the most that was neither live nor to be had, when a request found no room
  int64_t pages_of_headroom_ = 0;
};

}  // namespace repage::paging
