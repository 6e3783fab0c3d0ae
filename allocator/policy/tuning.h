#pragma once

#include "allocator/base/units.h"

namespace repage {

// Every number that was chosen by measurement, and a switch for each rule of the policy. None of them affects
// safety. Users change the policy through Settings; this is for bench/policy, which shows what each rule
// earns. docs/policy.md has the results.
struct Tuning {
  // ---- Rules ----

  bool predict_transient = true;  // see Prediction
  bool predict_short_lived = true;
  bool rank_idle_handles = true;
  bool merge_small_handles = true;
  bool slack_for_recurring_moves = true;
  bool shrink_handles_when_stranded = true;

  // ---- Searching a cache ----

  // How many blocks of one size bin a cache hit compares. Small blocks come and go too often to shop around
  // for, while the place of a large one decides which pages stay movable.
  static constexpr size_t kSmallHitPatience = 1;
  static constexpr size_t kLargeHitPatience = 16;
  // The same after a miss: enough that no realistic cache hides a fit, and too few to be a scan.
  static constexpr size_t kMissPatience = 256;

  // ---- The lifetime predictor ----

  static constexpr unsigned kHistoryDepth = 6;  // requests and frees that a prediction depends on
  static constexpr unsigned kBigHistoryDepth = 8;
  static constexpr uint64_t kShortLife = 64;       // large requests
  static constexpr size_t kBigBlocksPerPeak = 64;  // a block is big from this fraction of the peak on
  static constexpr size_t kOutgrownBy = 16;  // a request must be larger by this fraction to count as larger
  static constexpr size_t kFollowedBlocks = 16;

  // ---- How much is held ----

  // A job with a tiny peak would otherwise move pages to save a few MiB.
  size_t least_slack = 32 * kMiB;
  // The layers of one step often repeat a move a few times, and the next step differs.
  static constexpr uint64_t kToleratedRepeats = 6;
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

  // ---- Handle sizes ----

  // Each gap between live blocks strands about one handle, and a job has dozens of gaps at its peak.
  size_t least_handles_per_card = 1000;
  size_t largest_handle = 256 * kMiB;
  // Handles shrink once more than this fraction of the card was seen stranded, which fades by a fraction per
  // miss.
  size_t strandings_per_card = 100;
  size_t stranding_fade = 50;
  // On a card with room to spare, this keeps the stranded bytes near the slack.
  size_t least_handles_per_peak = 40;
  size_t handle_for_any_peak = 16 * kMiB;
  // A handle is later shared with smaller blocks.
  size_t least_handles_per_request = 4;
  // Growth comes in steps of at least the smaller of these, so that many medium blocks do not each pay for a
  // handle.
  size_t most_handles_per_card = 4000;
  size_t most_handles_per_peak = 256;
  // An idle handle is moved if it is at most this many times the size wanted, and otherwise created anew.
  size_t oversize_tolerated = 2;
  // One that is this many times too small is too: that costs about what moving it would, and later moves are
  // cheaper.
  size_t undersize_merged = 4;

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
