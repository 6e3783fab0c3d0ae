// A storage that the pager follows.
//
// The storage always points at a block that holds its bytes for work on its stream, on the card or on host
// pages. So a use that nobody foresaw is slow and still right. Only a raw address goes stale in a move.
//
// To learn of raw addresses, the storage has a *tripwire* between calls. Whoever takes its address with
// data_ptr(), as Triton, DLPack and extensions do, removes that at no cost, and the pager sees it before its
// next move.
#pragma once

#include "../requests/relocation.h"
#include "plan/route.h"

namespace repage::paging {

// Why a storage does not move. python/repage/_spill/figures.py names these in the same order.
enum class Stay : uint8_t {
  kAddressTaken,
  kSeveralStreams,
  kCollective,
  kSpecialMemory,  // of a graph, a MemPool or a region, or older than a graph
  kOnRequest,      // repage.offload()
  kOtherHolders,   // it is older than the paging, and has a view or a holder in C++
  kUnknownUse,     // it is older than the paging, and is not seen to be a weight or optimizer state
  kNone
};

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

// What is known of a storage that no call was seen to make. Its address may have been taken at any time
// before.
struct Credentials {
  enum class Role : uint8_t { kUnlisted, kTensor, kWeight, kState };

  Role role = Role::kUnlisted;  // as the survey found it
  bool is_held = false;         // C++ code held its tensor at the survey
  bool was_alone = false;  // at some moment since its tripwire was set, no unknown tensor shared its storage
  bool fed_a_product = false;
  int steps = 0;  // that have ended since it was first seen
  int calls = 0;  // that computed something from it

  // Some quantised kernels keep a weight's address from load time, and never show it to an operator again.
  bool is_used_through_operators() const {
    return role == Role::kState || (role != Role::kUnlisted && fed_a_product) ||
           (role == Role::kWeight && calls > 1);
  }
};

struct Tracked {
  Tracked(const c10::Storage& owner, uint64_t id) : storage(owner.getWeakStorageImpl()), id(id) {}

  WeakStorage storage;
  uint64_t id;
  int64_t bytes = 0;
  cudaStream_t stream = nullptr;        // of its blocks
  cudaStream_t first_stream = nullptr;  // the same, until Mover::hand_over()
  size_t born = 0;                      // in calls, as are the next two
  size_t last_used = 0;
  size_t last_written = 0;
  bool is_dead = false;

  // ---- Where it is ----
  void* address = nullptr;
  bool on_host = false;
  // Its other block. On the card, this is the host's good copy. On the host, it is the block that is being
  // filled.
  void* twin = nullptr;
  cudaEvent_t copied = nullptr;  // follows its latest copy
  bool is_unjoined = false;      // its stream has not been told to wait for that
  uint64_t copy_number = 0;
  std::optional<cudaStream_t> borrower;  // see Mover::lend()
  bool written_on_loan = false;

  // ---- Whether it may move ----
  int users = 0;  // calls that are under way
  Stay stay = Stay::kNone;
  std::optional<Credentials> unproven;
  // Whether its address was taken only to load it, before it was ever computed with, or to save it. It is
  // empty from a trip of the wire until the next call shows.
  std::optional<bool> was_only_saved;
  bool was_put_to_a_survey = false;  // since then
  bool has_been_computed_with = false;
  size_t stream_since = 0;  // the call from which it has had its stream

  std::optional<Errand> errand;
  uint64_t visit = 0;  // the latest that holds it, and its place among that one's operands
  size_t place_in_visit = 0;

  bool is_free_to_move() const { return stay == Stay::kNone && !unproven && !is_dead; }
  bool is_idle() const { return is_free_to_move() && users == 0; }
};

using TrackedPtr = std::shared_ptr<Tracked>;

inline const c10::DataPtr& data_of(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks();
}
inline bool is_plain(c10::StorageImpl& storage) {
  return data_of(storage).get_deleter() == &adapter::free_block && adapter::may_set_tripwire(storage);
}
using adapter::has_tripwire, adapter::remove_tripwire, adapter::set_tripwire;

// The held lock of one device's pager. Python's lock is never taken under it, since a thread that holds
// Python's may be waiting for this one in a free.
class Held {
 public:
  Held(std::mutex& mutex, adapter::Device& device)
      : lock_(mutex), at_work_(adapter::PagingHooks::is_at_work, true), device_(device) {}

  // Keeps a storage alive until the lock has been let go. Null if it is dying, or if only its Python object
  // holds it, since a second reference then takes Python's lock.
  c10::StorageImpl* storage_of(const Tracked& tracked) {
    if (tracked.storage.use_count() <=
        (adapter::is_held_by_its_wrapper(*tracked.storage._unsafe_get_target()) ? 1U : 0U))
      return nullptr;
    return storages_.emplace_back(tracked.storage.lock()).get();
  }

  // See adapter::newest_graph().
  int64_t newest_graph() {
    return newest_graph_ ? *newest_graph_ : *(newest_graph_ = adapter::newest_graph());
  }

  // CUDA's calls need this, for the null stream and for new events.
  void use_device() {
    if (!guard_ && adapter::devices().count() > 1) guard_.emplace(device_.index);
  }

 private:
  c10::SmallVector<c10::intrusive_ptr<c10::StorageImpl>, 4> storages_;
  std::lock_guard<std::mutex> lock_;
  adapter::Override<bool> at_work_;
  adapter::Device& device_;
  std::optional<c10::cuda::CUDAGuard> guard_;
  std::optional<int64_t> newest_graph_;
};

}  // namespace repage::paging
