#pragma once

#include <array>

#include "allocator/base/units.h"

namespace repage {

// Every number that was chosen by measurement, and a switch for each rule of the policy. None of them affects
// safety. Users change the policy through Settings; this is for bench/policy, which shows what each rule
// earns. docs/design/policy.md gives the reasons.
//
// These alternatives look better than they are:
// - Handles of 20 MiB save a quarter of the driver time, but some jobs then fail where expandable segments
//   fit. Handles that grow with the card or the request are worse, since any small block can later pin one.
// - Releasing every idle handle on a full card, as expandable segments do, fits no better and takes over four
//   times the driver time there.
// - Mapping retired addresses again without a driver call saves only an eighth of a warm loop's moves, and
//   needs a second kind of free block.
// - A heap for medium blocks, ranking idle handles by age, preferring low addresses and avoiding small
//   remainders each move more pages.
struct Tuning {
  // ---- Rules ----

  bool predict_transient = true;  // see Prediction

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
  // Larger blocks than this are too few for the handles at their ends to matter.
  static constexpr size_t kSplinteringBlock = 64 * kMiB;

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

  // With separate streams, retired addresses stay mapped until a wait for the device. A move makes such a
  // wait once they add up to so many quarters of the card. Unmapping takes half as long as mapping, so even
  // all of them take less time than mapping the card did. A request unmaps one quarter, unless it needs more.
  size_t most_retired_quarters = 6;
  // A pager moves pages at every step. So it gets this many cards, and each move unmaps twice what it maps of
  // the addresses that the last wait has covered. That is hidden behind the kernels, which a long pause would
  // not be.
  static constexpr size_t kRetiredCardsWhilePaging = 32;
  // Large blocks leave this much to small ones meanwhile, which could get pages back only by waiting for the
  // device.
  static constexpr size_t kSmallCacheWhilePaging = 64 * kMiB;
  // Streams that were destroyed without notice may hold this fraction of the card; see
  // Parts::naming_for().
  size_t card_over_orphaned = 16;
  // What is left free for the allocations of CUDA and its libraries: this fraction of the memory within
  // reach, up to a cap.
  size_t headrooms_per_card = 80;
  size_t most_headroom = 512 * kMiB;
  // Pages move for the headroom's sake only out of free blocks of this size. Smaller gaps would leave
  // splinters for little, and the job would fit worse than if it had taken the headroom.
  static constexpr size_t kLeastHeadroomDonor = 64 * kMiB;
  // A request waits to give the headroom back only once this many times as much is idle. With less, the
  // program is still at its peak, and would take it again at once.
  static constexpr size_t kIdleOverHeadroom = 2;
  // While some is owed, a cache hit looks for idle pages at least once in so many requests.
  static constexpr uint64_t kMostHeadroomDelay = 1 << 16;

  // Idle host pages go back after so many requests with no spill; see HostPageTimer. They are slow to create,
  // so a program that does spill again gets this many times its pause, up to the last figure.
  static constexpr uint64_t kLeastHostPatience = 64;
  static constexpr uint64_t kPausesOfPatience = 4;
  static constexpr uint64_t kMostHostPatience = 1 << 18;

  // ---- Sleep ----

  // A pool's handles are unmapped or mapped in batches, each while another is copied. One batch has no copy
  // to hide behind, so there are at least so many. The bus idles for some 20 microseconds between two batches
  // of a sleep, and takes 1,300 for the largest.
  static constexpr size_t kLeastSleepBatches = 16;
  static constexpr size_t kLargestSleepBatch = 64 * kMiB;
  // The unit in which the host pages of a sleep are kept and given back.
  static constexpr size_t kLargestSlab = 64 * kMiB;

  // ---- Handle sizes ----

  // For large blocks, largest first. A live block can strand almost a handle at each of its ends. These
  // divide the 20 MiB of PyTorch's expandable segments, so the same blocks at the same offsets never strand
  // more here.
  static constexpr std::array<size_t, 2> kHandleSizes{10 * kMiB, 4 * kMiB};
  static constexpr size_t kHandlesAtEnds =
      2 * kHandleSizes.front();  // the most that one block adds to its size
  // A job has dozens of gaps at its peak, so each size is used only if this much memory is within reach.
  std::array<size_t, 2> least_reach{12 * kGiB, 4200 * kMiB};
  // A growable buffer has single pages up to this size.
  static constexpr size_t kShortBuffer = 40 * kMiB;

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
