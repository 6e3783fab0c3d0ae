#include "simulator/core/scheduler.h"

#include <limits>
#include <thread>

#include "simulator/core/machine.h"

namespace sim {
namespace {

// Like a real launch queue, this bounds how far the host can run ahead.
constexpr uint64_t kQueueDepth = 1024;
// A kernel and its sim_charge_kernel are two operations.
constexpr uint64_t kTimedQueueDepth = 2 * kQueueDepth;
constexpr int kPollsOfAWait = 8;

bool timed() { return config().schedule == SIM_SCHEDULE_TIMED; }

}  // namespace

Scheduler::Scheduler() : random_(config().seed) {}

void Scheduler::enqueue(Stream& stream, Operation operation) {
  if (timed()) {
    polls_.clear();
    catch_up();
    if (stream.queue.size() >= kTimedQueueDepth) drive({stream.shared_from_this(), stream.completed + 1});
  }
  ++stream.submitted;
  ++operations_;
  const bool idle = config().schedule == SIM_SCHEDULE_IDLE;
  if (stream.queue.empty()) {
    if (idle && !stream.parked_at && !operation.host_function && operation.awaited.completed()) {
      if (operation.effect) operation.effect();
      ++stream.completed;
      return;
    }
    busy_.push_back(stream.shared_from_this());
  }
  stream.queue.push_back(std::move(operation));
  if (idle) {
    drive(stream.end());
  } else if (config().schedule == SIM_SCHEDULE_LATE && stream.queue.size() > kQueueDepth) {
    step(stream);
  }
}

void Scheduler::enqueue_wait(Stream& stream, const Mark& mark) {
  if (stream.follows(mark.point)) return;
  stream.seen.add(mark.point);
  for (const Point& point : mark.before.points()) {
    if (point.stream.get() != &stream) stream.seen.add(point);
  }
  enqueue(stream, {mark.point, {}, {}});
}

void Scheduler::tick() {
  if (timed()) {
    the<Timeline>().spend(Timeline::kCallUs);
    return catch_up();
  }
  if (busy_.empty() || config().schedule != SIM_SCHEDULE_LATE || draw(4) != 0) return;
  const StreamRef stream = busy_[draw(busy_.size())];
  const uint64_t steps = 1 + draw(1 + stream->queue.size() / 2);
  drive({stream, stream->completed + steps});
}

bool Scheduler::drive(const Point& point) {
  if (timed()) return drive_in_time(point);
  while (!point.completed()) {
    if (!step(*point.stream)) return false;
  }
  return true;
}

void Scheduler::drive_all() {
  for (const StreamRef& stream : std::vector(busy_)) drive(stream->end());
}

bool Scheduler::poll(const Point& point) {
  if (timed() && !point.completed() && ++polls_[{point.stream->id, point.ticket}] >= kPollsOfAWait)
    drive(point);
  return point.completed();
}

void Scheduler::catch_up() {
  if (!timed()) return;
  while (step_in_time(the<Timeline>().host_us())) continue;
  the<Timeline>().idle();
}

void Scheduler::wait(const Point& point) {
  if (drive(point)) return;
  const std::chrono::milliseconds patience(config().deadlock_ms);
  while (!changed_.wait_for(the<Machine>().mutex, patience, [&] { return drive(point); })) {
    if (host_functions_ > 0) continue;
    violate(SIM_VIOLATION_DEADLOCK,
            "the host waits for " + point.stream->name() + ", which a parked stream holds up");
    throw Refusal{CUDA_ERROR_TIMEOUT};
  }
}

void Scheduler::wake() {
  if (config().schedule == SIM_SCHEDULE_IDLE) drive_all();
  changed_.notify_all();
}

void Scheduler::reset() {
  changed_.wait(the<Machine>().mutex, [&] { return host_functions_ == 0; });
  for (const StreamRef& stream : busy_) stream->queue.clear();
  busy_.clear();
  polls_.clear();
  the<Timeline>() = {};
}

bool Scheduler::step(Stream& stream) {
  if (stream.in_host_function || stream.parked_at == stream.completed) return false;
  const Operation& operation = stream.queue.front();
  if (!operation.awaited.completed() && !drive(operation.awaited)) return false;
  if (operation.host_function) {
    start_host_function(stream);
    return false;
  }
  if (operation.effect) operation.effect();
  complete_head(stream);
  return true;
}

// Ends one operation, or one part of one. False if none can end by `limit_us`.
bool Scheduler::step_in_time(double limit_us) {
  std::vector<Effort*> running;
  for (const StreamRef& stream : busy_) {
    Operation& head = stream->queue.front();
    if (stream->in_host_function || stream->parked_at == stream->completed || !head.awaited.completed())
      continue;
    if (head.effort.done()) {
      step(*StreamRef(stream));  // The copy outlives its place in `busy_`.
      return true;
    }
    running.push_back(&head.effort);
  }
  return !running.empty() && the<Timeline>().run(running, limit_us);
}

bool Scheduler::drive_in_time(const Point& point) {
  catch_up();
  while (!point.completed() && step_in_time(std::numeric_limits<double>::infinity())) continue;
  the<Timeline>().end_wait();
  return point.completed();
}

void Scheduler::complete_head(Stream& stream) {
  stream.queue.pop_front();
  ++stream.completed;
  if (stream.queue.empty()) std::erase(busy_, stream.shared_from_this());
}

void Scheduler::start_host_function(Stream& stream) {
  stream.in_host_function = true;
  ++host_functions_;
  std::thread([this, &stream, function = std::move(stream.queue.front().host_function)] {
    function();
    const std::lock_guard lock(the<Machine>().mutex);
    stream.in_host_function = false;
    --host_functions_;
    complete_head(stream);  // Until here `busy_` has kept the stream alive.
    wake();
  }).detach();
}

uint64_t Scheduler::draw(uint64_t bound) {
  random_ = random_ * 6364136223846793005U + 1442695040888963407U;
  return (random_ >> 33) % bound;
}

}  // namespace sim
