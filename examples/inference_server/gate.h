// Limits how many requests run at once, and lets one request have the device to itself.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

// Threads enter in the order in which they came, so one that needs every place is never starved.
class Gate {
 public:
  explicit Gate(int places) : places_(places), vacant_(places) {}

  int places() const { return places_; }

  // Waits for some places, and holds them until the end of its scope.
  class Pass {
   public:
    Pass(Gate& gate, int places) : gate_(gate), places_(places) {
      std::unique_lock lock(gate.mutex_);
      const std::uint64_t ticket = gate.arrivals_++;
      gate.changed_.wait(lock, [&] { return gate.entries_ == ticket && gate.vacant_ >= places; });
      ++gate.entries_;
      gate.vacant_ -= places;
      gate.changed_.notify_all();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      const std::lock_guard lock(gate_.mutex_);
      gate_.vacant_ += places_;
      gate_.changed_.notify_all();
    }

   private:
    Gate& gate_;
    int places_;
  };

 private:
  const int places_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int vacant_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t entries_ = 0;
};
