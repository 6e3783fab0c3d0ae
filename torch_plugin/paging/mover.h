// Keeps the table of tracked storages, and moves them when it is told to. A trip has four steps:
//
//   save    A copy to the host starts. The storage stays on the card, and can be read meanwhile.
//   drop    The storage is pointed at the host's copy, and its block on the card is freed.
//   fetch   A copy to a new block on the card starts. The storage stays on the host.
//   land    The storage is pointed at that block. The host's copy stays good until a call writes to
//           the storage, so a frozen weight is saved only once.
#pragma once

#include "copies.h"

namespace repage::paging {

struct Traffic {
  int64_t to_host = 0;
  int64_t to_card = 0;
  int64_t late = 0;        // the part of `to_card` for which a call was already waiting
  int64_t unforeseen = 0;  // used on host pages, although the plan did not say so
};

class Mover {
 public:
  explicit Mover(adapter::Device& device) : device_(device) {}

  Traffic traffic;

  // ---- The table ----

  TrackedPtr find(const void* address) const {
    const auto found = table_.find(address);
    return found != table_.end() ? found->second : nullptr;
  }
  std::vector<TrackedPtr> all() const {
    std::vector<TrackedPtr> all;
    all.reserve(table_.size());
    for (const auto& [address, tracked] : table_) all.push_back(tracked);
    return all;
  }

  void add(const TrackedPtr& tracked) {
    const Recount recount(*this, *tracked, false);
    table_.emplace(tracked->address, tracked);
  }

  void remove(Held& held, const TrackedPtr& tracked) {
    const Recount recount(*this, *tracked);
    table_.erase(tracked->address);
    tracked->is_dead = true;
    free_twin(held, *tracked);
    copies_.forget(*tracked);
    // The program takes its block to belong to the stream that it allocated on.
    if (tracked->stream != tracked->first_stream) record_stream(*tracked, tracked->first_stream, 0);
  }

  // What would be on the card if nothing were paged, less what is.
  int64_t bytes_away() const { return away_; }

  // ---- Whether a storage moves ----

  void approve(Tracked& tracked) {
    const Recount recount(*this, tracked);
    tracked.unproven.reset();
  }

  void pin(Held& held, Tracked& tracked, Stay reason) {
    tracked.was_only_saved = false;
    if (tracked.stay != Stay::kNone) return;
    const Recount recount(*this, tracked);
    tracked.stay = reason;
    tracked.errand.reset();
    if (!tracked.borrower) free_twin(held, tracked);
    c10::StorageImpl* storage = tracked.users == 0 ? held.storage_of(tracked) : nullptr;
    if (storage != nullptr && has_tripwire(*storage) && data_of(*storage).get() == tracked.address)
      remove_tripwire(*storage);
  }

  // This is the one reason to stay that may pass; see Roster::may_start_over().
  void note_tripped(Held& held, Tracked& tracked) {
    pin(held, tracked, Stay::kAddressTaken);
    if (tracked.has_been_computed_with)
      tracked.was_only_saved.reset();
    else
      tracked.was_only_saved = true;
  }

  // For a stream that is not the storage's own, or that is being captured.
  void admit(Held& held, Tracked& tracked, cudaStream_t stream) {
    Copies::make_wait(held, stream, tracked);
    pin(held, tracked, is_capturing(stream) ? Stay::kSpecialMemory : Stay::kSeveralStreams);
    if (tracked.borrower ? *tracked.borrower != stream : tracked.stream_since != 0)
      record_stream(tracked, stream, REPAGE_TRANSIENT_STREAM);
  }

  // Its uses have gone over to another of PyTorch's streams, as after loading or a warm-up. Its block is then
  // reused only once both streams have passed the free, and its next blocks belong to the new one.
  void hand_over(Held& held, Tracked& tracked, cudaStream_t stream) {
    Copies::make_wait(held, stream, tracked);
    copies_.hold_back_for(held, tracked.stream);  // which may still be writing to another part of it
    discard_twin(held, tracked);
    for (cudaStream_t user : {std::exchange(tracked.stream, stream), stream}) record_stream(tracked, user, 0);
  }

  // The last look before each step of a trip. It gives the storage if that may move now.
  c10::StorageImpl* clear_to_move(Held& held, Tracked& tracked) {
    c10::StorageImpl* storage = tracked.is_free_to_move() ? held.storage_of(tracked) : nullptr;
    if (storage == nullptr) return nullptr;
    if (data_of(*storage).get() != tracked.address || (tracked.users == 0 && !has_tripwire(*storage))) {
      note_tripped(held, tracked);
      return nullptr;
    }
    return is_in_no_graph(held, tracked) && !is_capturing(tracked.stream) ? storage : nullptr;
  }

  // A graph may hold any block that is older than it: an extension can read an address without being seen.
  bool is_in_no_graph(Held& held, const Tracked& tracked) const {
    if (held.newest_graph() == 0) return true;
    repage_fw_placement found{};
    adapter::check(repage_fw_placement_of(device_.core, tracked.address, &found));
    return held.newest_graph() > 0 && found.era >= held.newest_graph();
  }

  // ---- Trips ----

  // Null if there is no room for it.
  void* allocate_twin(void* old, const repage_request& request) {
    adapter::check(repage_fw_count_copy(device_.core, request.size, 1));
    void* block = nullptr;
    adapter::or_say("paging", [&] { block = adapter::requests->allocate_twin(device_, old, request); });
    if (block == nullptr) adapter::check(repage_fw_count_copy(device_.core, request.size, -1));
    return block;
  }

  void save(Held& held, Tracked& tracked, void* host_block) {
    fill(held, tracked, host_block, [&] { copies_.start(held, tracked); });
    traffic.to_host += tracked.bytes;
  }

  void drop(Held& held, Tracked& tracked, c10::StorageImpl& storage) {
    const Recount recount(*this, tracked);
    turn_to_twin(held, tracked, storage);
    free_twin(held, tracked);
  }

  void fetch(Held& held, Tracked& tracked, void* card_block) {
    const Recount recount(*this, tracked);
    fill(held, tracked, card_block, [&] { copies_.start(held, tracked); });
    traffic.to_card += tracked.bytes;
  }

  void land(Held& held, Tracked& tracked, c10::StorageImpl& storage) {
    const Recount recount(*this, tracked);
    turn_to_twin(held, tracked, storage);
  }

  // Call it before a call writes to the storage, or to give up a copy that is of no more use.
  void discard_twin(Held& held, Tracked& tracked) {
    tracked.written_on_loan = tracked.borrower.has_value();
    if (tracked.borrower) return;
    const Recount recount(*this, tracked);
    free_twin(held, tracked);
  }

  void catch_up(Held& held, cudaStream_t stream) { copies_.catch_up(held, stream); }
  void finish_copy(Tracked& tracked) { copies_.finish(tracked); }

  // ---- Loans ----

  // A storage that has to stay on the host can still be on the card during one call, with both copies on the
  // call's own stream. All other work finds it at its old address. The copy is not hidden, but it takes a
  // thirtieth of the time of a large product on host pages.
  void lend(Held& held, Tracked& tracked, c10::StorageImpl& storage, void* card_block, cudaStream_t stream) {
    const Recount recount(*this, tracked);
    held.use_device();
    fill(held, tracked, card_block, [&] { copies_.start_on(stream, tracked); });
    tracked.borrower = stream;
    tracked.written_on_loan = false;
    turn_to_twin(held, tracked, storage);
    traffic.to_card += tracked.bytes;
  }

  void end_loan(Held& held, Tracked& tracked, c10::StorageImpl& storage) {
    const Recount recount(*this, tracked);
    held.use_device();
    if (tracked.written_on_loan) copies_.start_on(*tracked.borrower, tracked);
    traffic.to_host += tracked.written_on_loan ? tracked.bytes : 0;
    turn_to_twin(held, tracked, storage);
    free_twin(held, tracked);
    tracked.borrower.reset();
  }

 private:
  // Keeps `away_` right across a change to one storage.
  class Recount {
   public:
    Recount(Mover& mover, const Tracked& tracked, bool was_counted = true)
        : mover_(mover), tracked_(tracked) {
      if (was_counted) mover.away_ -= share();
    }
    ~Recount() { mover_.away_ += share(); }
    Recount(const Recount&) = delete;
    Recount& operator=(const Recount&) = delete;

   private:
    int64_t share() const {
      return tracked_.on_host && tracked_.twin == nullptr && tracked_.is_free_to_move() ? tracked_.bytes : 0;
    }

    Mover& mover_;
    const Tracked& tracked_;
  };

  void record_stream(const Tracked& tracked, cudaStream_t stream, uint64_t flags) const {
    adapter::check(repage_fw_record_stream(device_.core, tracked.address, stream, device_.index,
                                           flags | REPAGE_FW_FROM_TORCH));
  }

  // A twin whose copy did not start must not pass for a good one.
  template <typename Start>
  void fill(Held& held, Tracked& tracked, void* twin, const Start& start) {
    tracked.twin = twin;
    try {
      start();
    } catch (...) {
      free_twin(held, tracked);
      throw;
    }
  }

  void turn_to_twin(Held& held, Tracked& tracked, c10::StorageImpl& storage) {
    Copies::join(held, tracked);
    const bool had_tripwire = has_tripwire(storage);
    storage.set_data_ptr({tracked.twin, tracked.twin, &adapter::free_block, storage.device()})
        .release_context();
    if (had_tripwire) set_tripwire(storage);
    auto entry = table_.extract(tracked.address);
    entry.key() = tracked.twin;
    table_.insert(std::move(entry));
    device_.watched.holders.hand_over(tracked.address, tracked.twin);
    std::swap(tracked.address, tracked.twin);
    tracked.on_host = !tracked.on_host;
  }

  void free_twin(Held& held, Tracked& tracked) {
    Copies::join(held, tracked);
    if (tracked.twin == nullptr) return;
    adapter::Requests::free_twin(device_, std::exchange(tracked.twin, nullptr));
    adapter::check(repage_fw_count_copy(device_.core, static_cast<size_t>(tracked.bytes), -1));
  }

  adapter::Device& device_;
  Copies copies_;
  std::unordered_map<const void*, TrackedPtr> table_;  // by the address that the storage has now
  int64_t away_ = 0;
};

}  // namespace repage::paging
