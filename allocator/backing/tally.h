#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace repage {

// Counts the device memory that one store has from the driver, and adds it to a total for the whole process.
// An out-of-memory message can then tell the process's other allocators from other programs.
class Tally {
 public:
  explicit Tally(int device) : total_(total_for(device)) {}
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { remove(own_); }

  void add(size_t bytes) noexcept { own_ += bytes, total_ += bytes; }
  void remove(size_t bytes) noexcept { own_ -= bytes, total_ -= bytes; }
  size_t own() const { return own_; }
  static size_t of_process(int device) { return total_for(device); }

 private:
  static std::atomic<size_t>& total_for(int device) {
    static std::array<std::atomic<size_t>, 256> totals{};
    return totals.at(static_cast<size_t>(device));
  }

  std::atomic<size_t>& total_;
  size_t own_ = 0;
};

}  // namespace repage
