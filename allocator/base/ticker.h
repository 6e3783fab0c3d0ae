#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace repage {

// A thread that calls a function at intervals. It takes no signals, and stops ticking when the process begins
// to exit, since the driver goes down then.
class Ticker {
 public:
  using Period = std::optional<std::chrono::milliseconds>;

  // It starts without a period, and so does not tick yet. `tick` must not throw.
  explicit Ticker(std::function<void()> tick);
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  // Waits for a tick that is under way, so hold no lock that a tick takes.
  ~Ticker();

  void set_period(Period period) noexcept;

 private:
  void run(const std::function<void()>& tick);

  std::mutex mutex_;
  std::condition_variable changed_;
  Period period_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace repage
