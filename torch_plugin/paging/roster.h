// Decides which storages are tracked, and which of those may move.
//
// One that a call was seen to make has had its tripwire all its life. An older one has to prove that nobody
// kept its address. It does so through the *survey* of Python's objects (python/repage/_spill/survey.py), by
// being used through operators, and by being, at some moment, the only tensor on its storage.
#pragma once

#include "mover.h"

namespace repage::paging {

// One tensor that the survey found.
struct Finding {
  c10::TensorImpl* tensor;
  Credentials::Role role;
  uint32_t views;  // that the survey found too, each of which holds it
};

using Stays = std::array<int64_t, static_cast<size_t>(Stay::kNone)>;

class Roster {
 public:
  static constexpr size_t kLeastBytes = 512 << 10;  // a smaller block shares its page with too many others

  Roster(adapter::Device& device, Mover& mover) : device_(device), mover_(mover) {}

  // Null if it is not Repage's own block. `born` is empty for a storage that no call was seen to make.
  TrackedPtr track(Held& held, const c10::Storage& storage, std::optional<size_t> born) {
    c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
    const c10::DataPtr& data = data_of(impl);
    if (TrackedPtr known = mover_.find(data.get())) {
      if (known->storage._unsafe_get_target() == &impl) return known;
      mover_.pin(held, *known, Stay::kAddressTaken);
      return nullptr;
    }
    repage_fw_placement found{};
    if (!is_plain(impl) || repage_fw_placement_of(device_.core, data.get(), &found) != REPAGE_OK) {
      return nullptr;
    }
    auto tracked = std::make_shared<Tracked>(storage, ++last_id_);
    tracked->address = data.get();
    tracked->bytes = static_cast<int64_t>(storage.nbytes());
    tracked->stream = tracked->first_stream = static_cast<cudaStream_t>(found.stream);
    tracked->on_host = found.host_bytes != 0;
    tracked->born = born.value_or(0);
    if (!born) tracked->unproven.emplace();
    if (found.replaceable == 0 || found.pool != nullptr) tracked->stay = Stay::kSpecialMemory;
    if (const auto pinned = remembered_.find(&impl); pinned != remembered_.end())
      tracked->stay = pinned->second.second;
    if (tracked->stay == Stay::kNone) set_tripwire(impl);
    tracked->was_only_saved = false;
    if (tracked->unproven) unproven_.push_back(tracked);
    mover_.add(tracked);
    return tracked;
  }

  void note_survey(Held& held, std::span<const Finding> findings, std::span<const uintptr_t> kept_in_python) {
    std::vector<uintptr_t> addresses(kept_in_python.begin(), kept_in_python.end());
    const auto is_here = [&](const Finding& finding) {
      const c10::Storage& storage = finding.tensor->unsafe_storage();
      return storage && storage.device() == c10::Device(c10::kCUDA, device_.index) &&
             data_of(*storage.unsafeGetStorageImpl()).get() != nullptr;
    };
    for (const Finding& finding : findings) {
      if (!is_here(finding)) continue;
      const c10::DataPtr& data = data_of(*finding.tensor->unsafe_storage().unsafeGetStorageImpl());
      // Such a tensor was made from memory that is not its own, as by torch.from_dlpack().
      if (!finding.tensor->unsafe_storage().resizable())
        addresses.push_back(reinterpret_cast<uintptr_t>(data.get()));
    }
    std::ranges::sort(addresses);
    struct Family {  // the tensors that the survey found on one storage
      size_t tensors = 0;
      size_t holders = 0;
    };
    std::unordered_map<Tracked*, Family> families;
    for (const Finding& finding : findings) {
      if (!is_here(finding)) continue;
      const c10::Storage& storage = finding.tensor->unsafe_storage();
      if (storage.nbytes() < kLeastBytes) continue;
      const TrackedPtr tracked = track(held, storage, {});
      if (!tracked) continue;
      const auto start = reinterpret_cast<uintptr_t>(tracked->address);
      const auto kept = std::ranges::lower_bound(addresses, start);
      if (kept != addresses.end() && *kept < start + tracked->bytes &&
          (tracked->unproven || tracked->stay != Stay::kNone)) {
        mover_.pin(held, *tracked, Stay::kAddressTaken);
      } else if (may_start_over(*tracked)) {
        tracked->unproven.emplace();
        tracked->stay = Stay::kNone;
        tracked->was_put_to_a_survey = false;
        set_tripwire(*storage.unsafeGetStorageImpl());
        unproven_.push_back(tracked);
      }
      if (!tracked->unproven) continue;
      tracked->unproven->role = std::max(tracked->unproven->role, finding.role);
      Family& family = families[tracked.get()];
      ++family.tensors;
      // Autograd and DDP hold a tensor that requires gradients, which DLPack refuses to export.
      const size_t holders = c10::raw::intrusive_ptr::use_count(finding.tensor), known = 1 + finding.views;
      if (!finding.tensor->requires_grad() && holders > known) family.holders += holders - known;
    }
    for (const auto& [tracked, family] : families) {
      if (!tracked->unproven) continue;
      Credentials& its = *tracked->unproven;
      // A view that autograd has saved is not found, and holds its base.
      its.is_held = family.holders + family.tensors > views_of(*tracked) + 1;
      // A program that hands the address of optimizer state to C++ code can keep a view of it, to make it
      // stay.
      its.was_alone |= its.role != Credentials::Role::kState && family.tensors > views_of(*tracked);
    }
    vet();
  }

  // Writing or loading a checkpoint takes the address of every weight, to find those that are tied. Such a
  // weight counts as an old storage again, once a survey has found that nobody kept the address.
  static bool may_start_over(const Tracked& tracked) {
    return tracked.stay == Stay::kAddressTaken && tracked.was_only_saved.value_or(false) &&
           tracked.users == 0;
  }

  // Returns whether another survey might let it move: autograd held it in the middle of a step, or it came
  // after the last survey and has lasted.
  static bool note_end_of_step(Tracked& tracked) {
    if (!tracked.unproven || tracked.stay != Stay::kNone)
      return may_start_over(tracked) && !std::exchange(tracked.was_put_to_a_survey, true);
    Credentials& its = *tracked.unproven;
    its.steps = std::min(its.steps + 1, 3);
    return (its.steps == 1 && its.is_held) || (its.steps == 2 && its.role == Credentials::Role::kUnlisted);
  }

  // Approves the old storages that have proved themselves by now.
  void vet() {
    std::erase_if(unproven_, [this](const TrackedPtr& it) {
      if (it->is_dead || !it->unproven) return true;
      Credentials& its = *it->unproven;
      its.was_alone |= views_of(*it) == 0;
      if (its.is_held || !its.was_alone || !its.is_used_through_operators()) return false;
      mover_.approve(*it);
      approved_ += it->bytes;
      return true;
    });
  }

  int64_t take_approved_bytes() { return std::exchange(approved_, 0); }

  // Stops tracking a storage, but not for good: it keeps its reason to stay, if it has one.
  void release(Held& held, const TrackedPtr& tracked) {
    mover_.finish_copy(*tracked);  // nobody will see the next stream that uses it
    if (tracked->is_free_to_move() || tracked->unproven) {
      c10::StorageImpl* storage = held.storage_of(*tracked);
      if (storage != nullptr && tracked->users == 0 && !has_tripwire(*storage))
        mover_.pin(held, *tracked, Stay::kAddressTaken);
    }
    if (tracked->stay != Stay::kNone && tracked->stay != Stay::kSpecialMemory && !may_start_over(*tracked))
      remember(tracked->storage, tracked->stay);
    mover_.pin(held, *tracked, Stay::kOnRequest);  // takes its tripwire away
    mover_.remove(held, tracked);
  }

  // A storage that is not tracked now has this reason to stay when it next is.
  void remember(const WeakStorage& storage, Stay reason) {
    if (remembered_.size() >= next_purge_) {
      std::erase_if(remembered_, [](const auto& it) { return it.second.first.expired(); });
      next_purge_ = 2 * remembered_.size() + 64;
    }
    remembered_.erase(storage._unsafe_get_target());
    if (reason != Stay::kNone) remembered_.emplace(storage._unsafe_get_target(), std::pair(storage, reason));
  }

  void count_stays(Held& held, const Tracked& tracked, Stays& stays) const {
    Stay reason = tracked.stay;
    if (reason == Stay::kNone && tracked.unproven)
      reason = tracked.unproven->is_used_through_operators() ? Stay::kOtherHolders : Stay::kUnknownUse;
    if (reason == Stay::kNone && !mover_.is_in_no_graph(held, tracked)) reason = Stay::kSpecialMemory;
    if (reason != Stay::kNone) stays[static_cast<size_t>(reason)] += tracked.bytes;
  }

 private:
  // The tensors on its storage, beyond the first.
  static size_t views_of(const Tracked& tracked) {
    const size_t own = adapter::is_held_by_its_wrapper(*tracked.storage._unsafe_get_target()) ? 2 : 1;
    return std::max<size_t>(tracked.storage.use_count(), own) - own;
  }

  adapter::Device& device_;
  Mover& mover_;
  std::vector<TrackedPtr> unproven_;
  std::unordered_map<const c10::StorageImpl*, std::pair<WeakStorage, Stay>> remembered_;
  int64_t approved_ = 0;
  size_t next_purge_ = 0;
  uint64_t last_id_ = 0;
};

}  // namespace repage::paging
