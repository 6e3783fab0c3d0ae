// One replay of one trace on one card.
#pragma once

#include <algorithm>
#include <chrono>
#include <span>
#include <sstream>
#include <string>

#include "card.h"
#include "late_streams.h"
#include "player.h"

namespace repage::bench {

using Clock = std::chrono::steady_clock;
inline constexpr size_t kTimelinePoints = 500;

inline int64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

inline int64_t quantile(std::vector<int64_t>& values, double share) {
  const auto at = values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

// What timing nothing at all gives. It is about as long as a cache hit, so it must be taken off.
inline int64_t clock_overhead() {
  std::vector<int64_t> times(10'000);
  for (int64_t& time : times) time = nanoseconds_since(Clock::now());
  return quantile(times, 0.5);
}

inline void write_list(std::ostream& out, const char* name, const std::vector<uint64_t>& values) {
  out << ",\"" << name << "\":[";
  for (size_t i = 0; i < values.size(); ++i) out << (i > 0 ? "," : "") << values[i];
  out << ']';
}

struct RunOptions {
  std::string path;         // of the operations
  uint64_t capacity = 0;    // bytes left to the allocator
  uint64_t whole_size = 0;  // of a simulated card
  bool detailed = false;    // time each operation and follow memory over time, which slows the whole
  size_t lag = 0;           // operations by which streams finish late
};

class Run {
 public:
  Run(const RunOptions& options, const Card& card)
      : card_(card),
        detailed_(options.detailed),
        watched_(options.detailed || options.lag > 0),
        operations_(read_operations(options.path)),
        player_(operations_),
        late_(card, player_, options.lag),
        times_(watched_ ? operations_.size() : 0),
        live_line_(std::min(kTimelinePoints, operations_.size())),
        held_line_(live_line_.size()) {}

  void play() {
    try {
      warm_up();
      const std::span all(operations_);
      play(all.first(all.size() / 2));
      half_ = card_.driver_use();
      const auto second_half = all.subspan(done_);
      const auto start = Clock::now();
      play(second_half);
      mean_ns_ = static_cast<double>(nanoseconds_since(start)) / static_cast<double>(second_half.size());
    } catch (const c10::OutOfMemoryError&) {
      failed_request_ = operations_[done_].size;
    }
  }

  std::string json() {
    const DriverUse end = card_.driver_use();
    const bool completed = done_ == operations_.size();
    std::ostringstream out;
    out << std::boolalpha << std::fixed << "{\"completed\":" << completed
        << ",\"card_bytes\":" << card_.capacity() << ",\"whole_card_bytes\":" << card_.whole_size()
        << ",\"operations_done\":" << done_ << ",\"failed_request_bytes\":" << failed_request_
        << ",\"peak_held_bytes\":" << card_.peak_held() << ",\"driver_calls\":" << end.calls - start_.calls
        << ",\"driver_ms\":" << end.milliseconds - start_.milliseconds
        << ",\"device_syncs\":" << end.device_syncs - start_.device_syncs
        << ",\"stream_syncs\":" << end.stream_syncs - start_.stream_syncs - card_.own_syncs(late_.waits());
    if (completed) {
      out << ",\"warm_driver_calls\":" << end.calls - half_.calls
          << ",\"warm_driver_ms\":" << end.milliseconds - half_.milliseconds;
    }
    if (completed && !watched_) out << ",\"mean_ns\":" << mean_ns_;
    if (detailed_ && done_ > 0) write_details(out);
    out << '}';
    return out.str();
  }

 private:
  // What an allocator sets up on first use is not the trace's doing.
  void warm_up() {
    c10::cuda::CUDACachingAllocator::get()->allocate(1).clear();
    c10::cuda::CUDACachingAllocator::emptyCache();
    start_ = card_.driver_use();
  }

  void play(std::span<const Operation> operations) {
    for (const Operation& operation : operations) {
      player_.prepare(operation);
      if (watched_) {
        play_watched(operation);
      } else {
        player_.play(operation);
      }
      ++done_;
    }
  }

  void play_watched(const Operation& operation) {
    const auto start = Clock::now();
    player_.play(operation);
    times_[done_] = nanoseconds_since(start);
    late_.after(operation);
    if (!detailed_) return;
    live_ = operation.kind == Kind::kFree ? live_ - operation.size : live_ + operation.size;
    const size_t point = point_of(done_);
    live_line_[point] = std::max(live_line_[point], live_);
    held_line_[point] = std::max(held_line_[point], card_.held());
  }

  size_t point_of(size_t operation) const { return operation * live_line_.size() / operations_.size(); }

  void write_details(std::ostream& out) {
    times_.resize(done_);
    const int64_t overhead = clock_overhead();
    const auto net = [&](double share) { return std::max<int64_t>(0, quantile(times_, share) - overhead); };
    out << ",\"median_ns\":" << net(0.5) << ",\"p99_ns\":" << net(0.99) << ",\"worst_ns\":" << net(1)
        << ",\"clock_ns\":" << overhead;
    const size_t points = point_of(done_ - 1) + 1;
    live_line_.resize(points);
    held_line_.resize(points);
    write_list(out, "live_bytes_over_time", live_line_);
    write_list(out, "held_bytes_over_time", held_line_);
  }

  const Card& card_;
  const bool detailed_;
  const bool watched_;
  const std::vector<Operation> operations_;
  Player player_;
  LateStreams late_;
  size_t done_ = 0;
  uint64_t failed_request_ = 0;
  uint64_t live_ = 0;
  DriverUse start_, half_;
  double mean_ns_ = 0;
  std::vector<int64_t> times_;
  std::vector<uint64_t> live_line_, held_line_;
};

}  // namespace repage::bench
