// Says when each copy back to the card should start, once the planner has chosen what leaves.
//
// The copies share one stream, so they are queued in the order of their need. Each takes its room on the card
// from the moment that it is queued. It starts as early as a slow bus would ask for, or else as early as
// there is room.
#pragma once

#include <deque>

#include "timeline.h"

namespace repage::paging {

struct Fetch {
  Span pause;  // from just after the tensor's use to its next
  int64_t bytes;
  double seconds;
  size_t start = 0;  // the answer, which lies in the pause or at its end
};

// `room` is what the card has to spare at each call, if every tensor is away for the whole of its pause.
//
// This goes backwards in time, and keeps the copies that have to be under way already. It goes round three
// times, since those of the next step reach back into this one, and keeps the answers for the middle step.
inline void time_fetches(std::span<const Call> calls, std::span<const int64_t> room,
                         std::span<Fetch> fetches) {
  struct UnderWay {
    Fetch* fetch;
    size_t need;
    double seconds;  // of bus time that it still has to find
    bool answers;
  };
  const size_t count = calls.size();
  std::vector<std::vector<Fetch*>> needed_at(count);
  for (Fetch& fetch : fetches) needed_at[fetch.pause.end % count].push_back(&fetch);
  for (auto& at_one_call : needed_at) std::ranges::reverse(at_one_call);

  std::deque<UnderWay> queue;  // the front is needed last, and so is copied last
  int64_t bytes = 0;
  const auto start_at = [&](const UnderWay& copy, size_t call) {
    if (copy.answers) copy.fetch->start = copy.fetch->pause.end - (copy.need - call);
    bytes -= copy.fetch->bytes;
    return true;
  };
  for (size_t now = 3 * count; now > 0; --now) {
    for (Fetch* fetch : needed_at[now % count]) {
      queue.push_back({fetch, now, fetch->seconds, now / count == 1});
      bytes += fetch->bytes;
    }
    std::erase_if(queue, [&](const UnderWay& copy) {
      return copy.need - now == copy.fetch->pause.end - copy.fetch->pause.begin && start_at(copy, now);
    });
    const size_t before = (now - 1) % count;
    for (; !queue.empty() && bytes > room[before]; queue.pop_front()) start_at(queue.front(), now);
    for (double time = calls[before].seconds; !queue.empty(); queue.pop_front()) {
      queue.front().seconds -= time;
      if (queue.front().seconds > 0) break;
      time = -queue.front().seconds;
      start_at(queue.front(), now - 1);
    }
  }
}

}  // namespace repage::paging
