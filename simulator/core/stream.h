// Streams as queues, and the order between their operations.
//
// An operation is *completed* once the scheduler has run it, and *known* once a query or a synchronisation
// has told the program so. The checks use only what is known, so they do not depend on the luck of a
// schedule.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "simulator/core/base.h"
#include "simulator/core/timeline.h"

namespace sim {

struct Capture;
struct Context;
struct Stream;
using StreamRef = std::shared_ptr<Stream>;

// The moment at which a stream finishes its first `ticket` operations.
struct Point {
  StreamRef stream;
  uint64_t ticket = 0;

  bool completed() const;
  bool known() const;
};

// A vector clock. Known points precede all later work, so it drops them, which keeps it short.
class Clock {
 public:
  void add(const Point& point);
  void add(const Clock& other);
  bool covers(const Point& point) const;
  // Notes that the program has been told of every point here.
  void learn() const;
  const std::vector<Point>& points() const { return points_; }

 private:
  std::vector<Point> points_;
};

// A point and all that is ordered before it: what an event holds.
struct Mark {
  Point point;
  Clock before;

  void learn() const;
};

struct Operation {
  Point awaited;
  std::function<void()> effect;         // Runs under the lock.
  std::function<void()> host_function;  // Runs on a thread of its own, since it may block.
  Effort effort{};
};

struct Stream : std::enable_shared_from_this<Stream> {
  Point end() { return {shared_from_this(), submitted}; }
  Mark mark() { return {end(), seen}; }
  // Whether the next operation here is sure to start after `point`.
  bool follows(const Point& point) const;
  // For messages. It has the id too, since a handle alone may stand for several streams.
  std::string name() const;

  uint64_t id = 0;
  uint64_t handle = 0;  // 0 for the branches of a graph's replay, which the program cannot name.
  Context* context = nullptr;
  unsigned flags = 0;
  int priority = 0;

  uint64_t submitted = 0;
  uint64_t completed = 0;
  uint64_t known = 0;
  uint64_t last_memory_use = 0;
  Clock seen;                   // Other streams' points that this one has waited for.
  std::deque<Operation> queue;  // The operations after `completed`.
  std::optional<uint64_t> parked_at;
  bool in_host_function = false;

  std::shared_ptr<Capture> capture;
  size_t lane = 0;  // Its place among that capture's streams.
};

}  // namespace sim
