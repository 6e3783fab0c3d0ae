#include "simulator/core/stream.h"

#include <algorithm>

#include "simulator/core/machine.h"

namespace sim {

bool Point::completed() const { return !stream || stream->completed >= ticket; }

bool Point::known() const { return !stream || stream->known >= ticket; }

void Clock::add(const Point& point) {
  if (point.known()) return;
  for (Point& held : points_) {
    if (held.stream == point.stream) {
      held.ticket = std::max(held.ticket, point.ticket);
      return;
    }
  }
  std::erase_if(points_, [](const Point& held) { return held.known(); });
  points_.push_back(point);
}

void Clock::add(const Clock& other) {
  for (const Point& point : other.points_) add(point);
}

bool Clock::covers(const Point& point) const {
  return std::any_of(points_.begin(), points_.end(), [&](const Point& held) {
    return held.stream == point.stream && held.ticket >= point.ticket;
  });
}

void Clock::learn() const {
  for (const Point& point : points_) point.stream->known = std::max(point.stream->known, point.ticket);
}

void Mark::learn() const {
  if (point.stream) point.stream->known = std::max(point.stream->known, point.ticket);
  before.learn();
}

bool Stream::follows(const Point& point) const {
  return point.stream.get() == this || point.known() || seen.covers(point);
}

std::string Stream::name() const {
  return (handle != 0 ? "stream " + hex(handle) : "a graph's branch") + " (id " + std::to_string(id) + ")";
}

}  // namespace sim
