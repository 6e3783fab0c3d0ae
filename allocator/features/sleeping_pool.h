#pragma once

#include "allocator/backing/host_copy.h"
#include "allocator/supply/parts.h"

namespace repage {

// What one pool needs in order to wake: its contents on the host, and the handles to map again.
//
// Invariant: it lists every device handle that the pool had, and knows which are mapped now. A handle is
// unmapped only once its contents are saved. The pool's own host pages stay where they are. Members run
// inside a DriverScope and outside any capture.
class SleepingPool {
  struct SavedHandle {
    Heap* heap;
    Block* region;
    Range range;
    bool saved = false;
    bool mapped = true;
    bool counted = true;  // as mapped, in the statistics
  };

 public:
  // Handles that follow each other in the list. drop_freed_pages() invalidates it.
  using Batch = std::span<SavedHandle>;

  SleepingPool(Parts& parts, Pool& pool, bool keep_contents);

  HostCopy& contents() { return contents_; }
  Batch all() { return handles_; }
  Batch first_batch() { return batch_after(all().first(0)); }
  // Empty after the last.
  Batch batch_after(Batch batch);
  bool has_pages() const { return std::ranges::any_of(handles_, &SavedHandle::mapped); }
  bool has_all_pages() const { return std::ranges::all_of(handles_, &SavedHandle::mapped); }

  // These three need no lock. The first two queue copies, and the last waits for them.
  void start_saving(Batch batch);
  void start_restoring(Batch batch);
  void finish_saving(Batch batch);

  // Handles that are not saved stay resident, as do those that the driver will not let go of.
  void unmap(Batch batch) noexcept;
  // Maps all that is unmapped, or nothing if the card is full.
  bool map(Batch batch);
  // Whether the driver would grant all that is unmapped.
  bool could_map();
  // Brings the statistics in line with those calls. Batch by batch, they would count some blocks twice.
  void recount() noexcept;
  // Pages whose blocks were all freed during the sleep need not come back.
  void drop_freed_pages();

 private:
  // Visits the runs of adjacent handles in one region that are saved, or that are not.
  template <class Visit>
  static void for_each_run(Batch batch, bool saved, Visit&& visit);
  std::pmr::vector<Piece> unmapped_pieces(Batch batch) const;
  void count_what_is_away() noexcept;

  Parts& parts_;
  Pool& pool_;
  HostCopy contents_;
  std::pmr::vector<SavedHandle> handles_;
};

}  // namespace repage
