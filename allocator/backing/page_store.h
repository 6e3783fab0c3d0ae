#pragma once

#include <array>
#include <list>
#include <map>
#include <memory_resource>
#include <span>
#include <vector>

#include "allocator/backing/piece.h"
#include "allocator/backing/tally.h"
#include "allocator/driver/gpu.h"

namespace repage {

// A physical allocation. It has a second mapping while its old address waits to be unmapped after a move.
struct Handle {
  HandleId id{};
  size_t size = 0;
  Tier tier = Tier::kDevice;
  unsigned mappings = 0;
  Moment mapped_at{};  // its latest address
  Moment used_at{};    // that, or the last note_use()
};

// What became of a change.
struct Outcome {
  bool done = false;
  size_t obtained = 0;  // if not done: the new bytes that the driver did grant, since given back
};

// Reserved address ranges, the physical allocations (handles) that are mapped in them, and which is where.
//
// Invariant: a change happens completely or not at all, and a handle is held exactly while it is mapped
// somewhere. It knows nothing of streams, so callers unmap only what no kernel can still use. Every member
// that calls the driver runs inside a DriverScope.
class PageStore {
  using Handles = std::pmr::list<Handle>;
  using Mappings = std::pmr::map<Address, Handles::iterator>;

 public:
  // Clang 14, which builds the fuzzers, cannot compile libstdc++'s std::ranges::subrange.
  struct Stretch {
    Mappings::const_iterator first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
  };

  PageStore(Gpu& gpu, std::pmr::memory_resource* memory);
  PageStore(const PageStore&) = delete;
  PageStore& operator=(const PageStore&) = delete;

  // Reserves `size` bytes of addresses, at `hint` if the driver agrees. Empty if it refuses that many.
  std::optional<Address> reserve(size_t size, Address hint = {});
  // For a whole reservation in which nothing is mapped. Returns whether the driver took it.
  bool unreserve(Range range) noexcept;

  // Maps all of `pieces`, which are of one tier and ascend within each reservation, and makes them
  // accessible, or else changes nothing. Without `may_unmap`, as in a capture, what a failure had mapped is
  // left for tidy().
  Outcome place(std::span<const Piece> pieces, bool may_unmap);
  // Whether the driver would grant the new handles of `pieces`. It asks for one handle as large as all of
  // them, so a refusal is quick and leaves other programs their room.
  bool could_create(std::span<const Piece> pieces);
  // Unmaps whole, adjacent mappings, and releases the handles that have no other.
  bool unmap(Range range) noexcept;
  // The same, but what the driver refuses is left for tidy().
  void unmap_now_or_later(Range range) noexcept;
  // Repeats the unmaps and releases that failed or had to wait.
  void tidy() noexcept;
  // Unmaps and releases everything. Returns whether the driver took it all.
  bool clear() noexcept;
  // Gives another device access to present and future mappings.
  void add_peer(int device);
  std::span<const CUmemAccessDesc> access() const { return access_; }

  void note_use(Range range, Moment now) noexcept {
    for (const auto& [address, handle] : overlapping(range)) handle->used_at = now;
  }

  // The (address, handle) pairs that overlap `range`, in order.
  Stretch overlapping(Range range) const {
    return {first_ending_after(range.begin), mappings_.lower_bound(range.end())};
  }
  // The extent of the mappings that overlap `range`, which must be mapped.
  Range extent(Range range) const;
  // Visits `(Range, const Handle&)` for each mapping that lies wholly inside `range`.
  template <class Visit>
  void for_each_inside(Range range, Visit&& visit) const {
    for (const auto& [address, handle] : overlapping(range)) {
      if (address >= range.begin && address + handle->size <= range.end())
        visit(Range{address, handle->size}, *handle);
    }
  }
  // How much of `range` is mapped to pages of a tier.
  size_t bytes_in(Range range, Tier tier) const;
  bool has_leftovers() const { return !leftovers_.empty(); }

  size_t held(Tier tier) const { return held_[static_cast<size_t>(tier)]; }
  size_t handle_count() const { return handles_.size() + unwanted_.size(); }
  size_t reserved_bytes() const { return reserved_bytes_; }
  size_t mapped_bytes() const;
  void validate() const;

 private:
  class Change;

  Mappings::const_iterator first_ending_after(Address address) const;
  void drop_mapping(Handles::iterator handle) noexcept;
  void release_unwanted() noexcept;

  Gpu& gpu_;
  Handles handles_;
  Handles unwanted_;  // no longer mapped, and not yet released
  Mappings mappings_;
  Mappings leftovers_;  // mapped by a change that failed, and never used
  std::pmr::vector<CUmemAccessDesc> access_;
  std::array<size_t, 2> held_{};  // by tier
  Tally tally_{gpu_.ordinal()};
  size_t reserved_bytes_ = 0;
};

}  // namespace repage
