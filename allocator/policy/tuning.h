#pragma once

#include <array>

#include "allocator/base/units.h"

namespace repage {

// Every number that was chosen by measurement, and a switch for each rule of the policy. None of them affects
// safety. Users change the policy through Settings; this is for bench/policy, which shows what each rule
// earns. docs/policy.md has the results.
struct Tuning {
  // ---- Rules ----

  bool predict_transient = true;  // see Prediction
  bool grow_until_full_if_large = true;
  bool slack_for_costly_moves = true;
  bool grow_for_recurring_misses = true;
  bool grow_if_moves_strand = true;  // see splinters.h

  // ---- Searching a cache ----

  // How many blocks of one size bin a cache hit compares. With 1, small blocks strand a tenth more than
  // PyTorch's.
  static constexpr size_t kHitPatience = 16;
  // The same after a miss: enough that no realistic cache hides a fit, and too few to be a scan.
  static constexpr size_t kMissPatience = 256;

  // A block of less than two handles is *medium*: alone among larger ones, it can strand more than its size.
  // Its request compares this many free blocks for a place that does not leave it so.
  static constexpr size_t kMediumBlock = 20 * kMiB;
  static constexpr size_t kPlacesForMediumBlock = 16;

  // ---- The cost of a miss ----

  // While the card has room, a miss looks at no more than this many holes, and gives up on a cache after this
  // many free blocks without a usable handle.
  static constexpr size_t kHolesTried = 64;
  static constexpr size_t kFruitlessBlocks = 32;
  // It looks for a free block in this many other caches. It also pays towards the next survey of all streams
  // and pools: for this many of them, and one more for each so many bytes that it asks for.
  static constexpr size_t kLooksPerMiss = 8;
  static constexpr size_t kBytesPerLook = 4 * kMiB;
  static constexpr size_t kSpareBuffersTried = 32;  // for a new buffer to take over
  // A request waits for the device again if other threads took what the last wait had freed, up to this
  // often.
  static constexpr int kMostDeviceWaits = 16;
  // A program that never misses still has its record_stream events polled, after this many frees.
  static constexpr size_t kFreesBetweenPolls = 64;

  // ---- The lifetime predictor ----

  static constexpr unsigned kHistoryDepth = 8;     // requests and frees that a prediction depends on
  static constexpr size_t kBigBlocksPerPeak = 64;  // a block is big from this fraction of the peak on
  static constexpr size_t kOutgrownBy = 16;  // a request must be larger by this fraction to count as larger
  static constexpr size_t kFollowedBlocks = 16;

  // ---- How much is held ----

  // Moves spread the live blocks over more addresses, where they strand more. So a job whose peak passes this
  // fraction of the memory that it can get, and may come to need all of it, moves nothing until the card is
  // full.
  size_t large_jobs_per_card = 3;
  // A smaller job holds this share more than its peak, unless the `slack` setting says otherwise.
  double slack = 0.03;
  // Early in a job the peak is small. Moving pages then would save little, and would break up the gaps that
  // the next layers are about to fill.
  size_t least_slack = 64 * kMiB;
  // A program that keeps moving pages earns more slack: this fraction of the bytes that it has moved, up to
  // this share of its peak. A move that has been made before counts several times, since it will come again.
  size_t moved_over_earned = 20;
  double most_earned_slack = 0.05;
  size_t weight_of_repeated_move = 10;
  // A miss that has happened this often shows a loop with fixed shapes. The layers of one step repeat a miss
  // too, and a deep model has about this many; the next step may differ.
  unsigned repeats_of_a_loop = 36;
  // Pages move by choice only while their splinters stay under this fraction of the memory within reach. One
  // counts if it lies beside a block of less than this size; larger blocks are too few to matter.
  size_t reach_over_splinters = 800;
  static constexpr size_t kSplinteringBlock = 64 * kMiB;
  // A miss looks for splinters among this many free blocks. A cache that has more is fragmented enough.
  static constexpr size_t kMostSplinterLooks = 2 * kMissPatience;
  // With separate streams, retired addresses stay mapped until the next device wait. Beyond this many times
  // the card, Repage grows instead of moving, so that page tables and address space stay bounded.
  size_t most_retired_cards = 8;
  // Streams that were destroyed without notice may hold this fraction of the card; see
  // DeviceAllocator::naming_for().
  size_t card_over_orphaned = 16;
  // What spill leaves free for CUDA's own allocations, which cannot spill: this fraction of the card, up to a
  // cap.
  size_t headrooms_per_card = 80;
  size_t most_headroom = 512 * kMiB;

  // Idle host pages go back after so many requests with no spill; see HostPageTimer. They are slow to create,
  // so a program that does spill again gets this many times its pause, up to the last figure.
  static constexpr uint64_t kLeastHostPatience = 64;
  static constexpr uint64_t kPausesOfPatience = 4;
  static constexpr uint64_t kMostHostPatience = 1 << 18;

  // ---- Handle sizes ----

  // For large blocks, largest first. A live block can strand almost a handle at each of its ends. These
  // divide the 20 MiB of PyTorch's expandable segments, so the same blocks at the same offsets never strand
  // more here.
  static constexpr std::array<size_t, 2> kHandleSizes{10 * kMiB, 4 * kMiB};
  // A growable buffer has single pages up to this size.
  static constexpr size_t kShortBuffer = 40 * kMiB;
  // A job has dozens of gaps at its peak, so a size is used only if this many such handles are within reach.
  size_t least_handles = 1400;

  // ---- Segments and addresses ----

  // PyTorch's own sizes, which those who bring a custom allocator have come to expect: blocks of 1 to 10 MiB
  // share segments of 20 MiB.
  size_t shared_segment = 20 * kMiB;
  size_t largest_segment_sharer = 10 * kMiB;
  // Moved pages leave holes behind, so the main heap reserves room to spread. The others start small and
  // double, since a process may have thousands of pools.
  size_t main_region_cards = 4;
  size_t first_region = kGiB;
  size_t least_region_requests = 4;
};

}  // namespace repage
