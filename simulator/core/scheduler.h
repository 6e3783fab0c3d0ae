// Decides when queued operations run. There is no device thread: work advances inside the program's own
// calls, so one seed gives one order.
#pragma once

#include <condition_variable>
#include <map>

#include "simulator/core/stream.h"

namespace sim {

class Scheduler {
 public:
  Scheduler();

  void enqueue(Stream& stream, Operation operation);
  // Holds the stream's later operations back until `mark`.
  void enqueue_wait(Stream& stream, const Mark& mark);

  // Time passes: called once in each driver call.
  void tick();
  // Runs what `point` needs; false if a parked stream or a host function is in the way.
  bool drive(const Point& point);
  void drive_all();
  // Answers a query. Under the timed schedule, a host that does nothing but ask is waiting.
  bool poll(const Point& point);
  // Under the timed schedule, runs the device up to the host's present.
  void catch_up();
  // Like `drive`, but waits for what is in the way, and lets go of the lock meanwhile.
  void wait(const Point& point);
  // Call after a stream is unparked or the schedule is changed.
  void wake();

  // How many have been queued, in all streams.
  int64_t operations() const { return operations_; }
  void seed(uint64_t seed) { random_ = seed; }
  void reset();

 private:
  bool step(Stream& stream);
  bool step_in_time(double limit_us);
  bool drive_in_time(const Point& point);
  void complete_head(Stream& stream);
  void start_host_function(Stream& stream);
  uint64_t draw(uint64_t bound);

  std::vector<StreamRef> busy_;  // The streams whose queues are not empty.
  std::condition_variable_any changed_;
  std::map<std::pair<uint64_t, uint64_t>, int> polls_;  // By stream and ticket, since work was last queued.
  uint64_t random_;
  int64_t operations_ = 0;
  int host_functions_ = 0;
};

}  // namespace sim
