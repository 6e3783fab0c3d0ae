// repage_soak [OPERATIONS]: eight threads, each with a stream, share one allocator on a tight simulated card.
// It fails on an overlap, a violation, an error other than a full card, or figures that keep growing.

#include <array>
#include <atomic>
#include <barrier>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

constexpr size_t kThreads = 8, kRounds = 10, kBlocksEach = 400;
constexpr size_t kCard = 2 * kGiB, kLiveEach = 400 * kMiB;
// Shorter runs are still warming up in their second half.
constexpr uint64_t kLeastForFlatness = 1'000'000;

// A bit for every 512 bytes of addresses. It takes no lock, which would hide the allocator's races from TSan.
class Claims {
 public:
  void flip(Range range, bool to_taken) {
    const uint64_t end = round_up(bits(range.end()), kQuantum) / kQuantum;
    for (uint64_t unit = bits(range.begin) / kQuantum; unit < end; unit = round_down(unit, 64) + 64) {
      const uint64_t mask = ~uint64_t{0} >> (64 - std::min(end - unit, 64 - unit % 64)) << unit % 64;
      const uint64_t before = word(unit / 64).fetch_xor(mask, std::memory_order_relaxed);
      check((before & mask) == (to_taken ? 0 : mask), "live blocks do not overlap");
    }
  }

 private:
  using Chunk = std::array<std::atomic<uint64_t>, kGiB / kQuantum / 64>;

  std::atomic<uint64_t>& word(uint64_t index) {
    std::atomic<Chunk*>& slot = chunks_.at(index / std::tuple_size_v<Chunk>);
    if (!slot) {
      auto* fresh = new Chunk{};
      if (Chunk* none = nullptr; !slot.compare_exchange_strong(none, fresh)) delete fresh;
    }
    return (*slot)[index % std::tuple_size_v<Chunk>];
  }

  std::array<std::atomic<Chunk*>, (uint64_t{1} << 47) / kGiB> chunks_{};
};

Claims claims;
repage_allocator* allocator = nullptr;

// A block on its way to another thread, which reads it once `written` has passed and then frees it.
struct Parcel {
  std::mutex mutex;
  Range range;
  CUevent written = nullptr;
};
std::array<Parcel, kThreads> parcels;

class Worker {
 public:
  explicit Worker(size_t index) : index_(index), random_(index) {
    ok(cuCtxSetCurrent(primary_context(0)));
    stream_ = new_stream();
  }

  void work_until(uint64_t operations) {
    while (done_ < operations) {
      const uint64_t drawn = random_() % 100'000;
      if (drawn < 50'000 && live_.size() < kBlocksEach) {
        allocate();
      } else if (drawn < 97'900) {
        if (!live_.empty()) free(take_any());
      } else if (drawn < 98'000) {
        ok(repage_share_cache(allocator, nullptr, stream_));
      } else if (drawn < 99'800) {
        drawn % 2 ? send() : receive();
      } else if (drawn < 99'999) {
        drawn % 4 ? use_a_buffer() : use_a_pool();
      } else {
        ok(repage_trim(allocator, kCard / 16));
      }
    }
  }

  void free_all() {
    receive();
    while (!live_.empty()) free(take_any());
  }

 private:
  Range claim(void* pointer, size_t size, CUstream stream) {
    const Range range{to_address(pointer), size};
    claims.flip(range, true);
    // The simulator has one lock, so only some of the small blocks meet a kernel.
    if (size > kMiB || done_ % 4 == 0) ok(sim_launch_write(stream, raw(pointer), size, 0));
    ++done_;
    return range;
  }

  void allocate() {
    const size_t most = random_() % 16 ? kMiB >> random_() % 12 : 128 * kMiB >> random_() % 7;
    const size_t size = 1 + random_() % most;
    while (live_bytes_ + size > kLiveEach) free(take_any());
    void* pointer = nullptr;
    if (!fits(repage_allocate(allocator, size, stream_, &pointer))) return;
    live_.push_back(claim(pointer, size, stream_));
    live_bytes_ += size;
  }

  Range take_any() {
    std::swap(live_[random_() % live_.size()], live_.back());
    const Range range = live_.back();
    live_.pop_back();
    live_bytes_ -= range.size;
    return range;
  }

  void free(Range range) {
    claims.flip(range, false);
    ok(repage_free(allocator, to_pointer(range.begin)));
    ++done_;
  }

  void send() {
    Parcel& parcel = parcels[random_() % kThreads];
    const std::lock_guard lock(parcel.mutex);
    if (parcel.range.size || live_.empty()) return;
    parcel.range = take_any();
    ok(cuEventRecord(parcel.written, stream_));
  }

  void receive() {
    Parcel& parcel = parcels[index_];
    std::unique_lock lock(parcel.mutex);
    const Range range = std::exchange(parcel.range, {});
    if (!range.size) return;
    ok(cuStreamWaitEvent(stream_, parcel.written, 0));
    lock.unlock();
    ok(sim_launch_read(stream_, bits(range.begin), range.size, 0));
    ok(repage_record_stream(allocator, to_pointer(range.begin), stream_));
    ++done_;
    free(range);
  }

  void use_a_buffer() {
    repage_buffer* buffer = nullptr;
    ok(repage_buffer_create(allocator, nullptr, 32 * kMiB, &buffer));
    for (int resizes = 0; resizes < 3; ++resizes) {
      if (!fits(repage_buffer_resize(buffer, 1 + random_() % (16 * kMiB), stream_))) continue;
      claims.flip(claim(repage_buffer_data(buffer), repage_buffer_size(buffer), stream_), false);
    }
    ok(repage_buffer_destroy(buffer, stream_));
  }

  // As a server would for one request: a stream and a pool that come and go.
  void use_a_pool() {
    CUstream stream = new_stream();
    repage_request request{sizeof request, 1 + random_() % (8 * kMiB), 0, stream, nullptr, 0};
    ok(repage_pool_create(allocator, nullptr, &request.pool));
    void* pointer = nullptr;
    if (fits(repage_allocate_with(allocator, &request, &pointer))) {
      const Range range = claim(pointer, request.size, stream);
      if (random_() % 16 == 0) {
        ok(repage_pool_sleep(allocator, request.pool, REPAGE_SLEEP_DISCARD));
        fits(repage_pool_wake(allocator, request.pool));
      }
      free(range);
    }
    ok(repage_pool_destroy(allocator, request.pool));
    ok(repage_forget_stream(allocator, stream));
    ok(cuStreamDestroy(stream));
    stats_of(allocator);
  }

  size_t index_;
  std::mt19937_64 random_;
  CUstream stream_ = nullptr;
  std::vector<Range> live_;
  size_t live_bytes_ = 0;
  uint64_t done_ = 0;
};

// Metadata, handles, addresses and events.
using Figures = std::array<uint64_t, 4>;

Figures take_figures(uint64_t operations) {
  ok(repage_fw_validate(allocator));
  check_no_violation();
  const repage_stats now = stats_of(allocator);
  const uint64_t events = sim_read_counters().live_events;
  std::printf("%12lu %9lu %9lu %13lu %8lu %14lu %7lu %12lu %8lu\n", operations, now.live_bytes / kMiB,
              now.held_bytes / kMiB, now.metadata_bytes / kKiB, now.handles, now.address_bytes / kGiB, events,
              now.moved_pages, now.failed_requests);
  std::fflush(stdout);
  return {now.metadata_bytes, now.handles, now.address_bytes, events};
}

// Each figure wanders with the load, so the halves of the run are compared by their sums.
void check_flat(const std::vector<Figures>& rounds) {
  constexpr std::array kClaims{"metadata is flat", "handles are flat", "address space is flat",
                               "events are flat"};
  for (size_t figure = 0; figure < kClaims.size(); ++figure) {
    std::array<uint64_t, 2> sums{};
    for (size_t round = 0; round < kRounds; ++round) sums[2 * round / kRounds] += rounds[round][figure];
    // A few events more are no trend.
    check(sums[1] <= sums[0] + sums[0] / 3 + kThreads * kRounds, kClaims[figure]);
  }
}

void soak(uint64_t operations) {
  sim_config card = card_of(kCard);
  card.data = 0;
  card.deadlock_ms = sim_default_config().deadlock_ms;
  plug_in(card);
  ok(repage_create(nullptr, &allocator));
  for (Parcel& parcel : parcels) ok(cuEventCreate(&parcel.written, CU_EVENT_DISABLE_TIMING));
  std::puts(
      "  operations  live MiB  held MiB  metadata KiB  handles  addresses GiB  events  pages moved  refused");
  std::vector<Figures> rounds;
  std::barrier end_of_round(kThreads, [&]() noexcept {
    rounds.push_back(take_figures(operations / kRounds * (rounds.size() + 1)));
  });
  std::vector<std::thread> threads(kThreads);
  for (size_t index = 0; index < kThreads; ++index) {
    threads[index] = std::thread([&, index] {
      Worker worker(index);
      for (size_t round = 1; round <= kRounds; ++round) {
        worker.work_until(operations / kRounds * round / kThreads);
        end_of_round.arrive_and_wait();
      }
      worker.free_all();
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (operations >= kLeastForFlatness) check_flat(rounds);
  check(stats_of(allocator).live_bytes == 0, "everything was freed");
  ok(repage_destroy(allocator));
  for (const Parcel& parcel : parcels) ok(cuEventDestroy(parcel.written));
  check_no_violation();
  check_nothing_held();
}

}  // namespace
}  // namespace repage::test

int main(int count, char** words) {
  uint64_t operations = 100'000'000;
  const std::string_view text = count > 1 ? words[1] : "";
  if (count > 2 || std::from_chars(text.begin(), text.end(), operations).ptr != text.end()) {
    std::fputs("usage: repage_soak [OPERATIONS]\n", stderr);
    return 2;
  }
  repage::test::soak(operations);  // a check that fails ends the process with its claim
  std::puts("passed");
}
