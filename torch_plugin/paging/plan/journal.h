// The latest calls of a program, from which its step is found. No hook says where a step begins.
//
// A call's *anchor* stands for its operator together with the oldest tensor that it uses, which is usually a
// weight. So an anchor recurs once in a step, and the distance at which most anchors recur is the step's
// length. The step is cut where the fewest bytes are live, since no activation crosses that point.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <unordered_map>

#include "step.h"

namespace repage::paging {

struct Signature {
  uint64_t key = 0;     // the same for all calls of an operator in one phase, such as the backward pass
  uint64_t anchor = 0;  // 0 if it has none
  size_t born = 0;      // the number of calls before the anchor's tensor was made
};

struct Operand {
  uint64_t id;
  int64_t bytes;
  uint32_t slot;
  bool written;
  bool needs_card;
  bool movable;
};

struct Record {
  Signature signature;
  Call call{};
  std::vector<Operand> operands;
  size_t distance = 0;  // from the last call with its anchor, if there was one
};

// A tensor that is alive now.
struct Survivor {
  uint64_t id;
  int64_t bytes;
  size_t born;  // the number of calls before it
  bool movable;
  bool has_copy = false;
  size_t written =
      0;  // the number of calls up to the last that wrote to it. An early step may include loading
};

class Journal {
 public:
  static constexpr size_t kLongestStep = 1 << 15;

  size_t now() const { return dropped_ + records_.size(); }
  const Record& at(size_t call) const { return records_[call - dropped_]; }

  void add(Record record) {
    if (const uint64_t anchor = record.signature.anchor)
      record.distance = now() - std::exchange(last_seen_.try_emplace(anchor, now()).first->second, now());
    records_.push_back(std::move(record));
    if (records_.size() > 2 * kLongestStep) drop_oldest();
  }

  // The step's length, judging by at least so many of the latest calls. It is empty if they do not repeat.
  std::optional<size_t> step_length(size_t calls) const {
    std::vector<size_t> distances;
    for (size_t call = latest(std::max(calls, kMostEvidence)); call < now(); ++call) {
      if (at(call).distance != 0 && at(call).distance <= kLongestStep) distances.push_back(at(call).distance);
    }
    std::ranges::sort(distances);
    for (size_t tenths = 5; tenths <= 10 && !distances.empty(); ++tenths) {
      const size_t length = distances[(distances.size() - 1) * tenths / 10];
      if (repeats_with(length, std::max(calls, std::clamp(length, kLeastEvidence, kMostEvidence))))
        return length;
    }
    return {};
  }

  // Whether about the fewest bytes were live at the start of so many of the latest calls.
  bool began_low(size_t calls) const {
    int64_t least = at(latest(calls)).call.demand, most = least;
    for (size_t call = latest(calls); call < now(); ++call) {
      least = std::min(least, at(call).call.demand);
      most = std::max(most, at(call).call.demand);
    }
    return at(latest(calls)).call.demand <= least + (most - least) / 8;
  }

  // Where the latest whole step of that length ended, if the journal holds one.
  std::optional<size_t> end_of_step(size_t length) const {
    if (length > records_.size()) return {};
    size_t end = now() - length;
    for (size_t call = end; call < now(); ++call) {
      if (at(call).call.demand <= at(end).call.demand) end = call;
    }
    return end >= dropped_ + length ? std::optional(end) : std::nullopt;
  }

  Step step(size_t begin, size_t end, const std::vector<Survivor>& survivors) const {
    Step step;
    std::unordered_map<uint64_t, size_t> places;
    std::vector<bool> movable;
    for (const Survivor& it : survivors) {
      if (it.born > begin) continue;
      places[it.id] = step.tensors.size();
      step.tensors.push_back({.id = it.id,
                              .bytes = it.bytes,
                              .lasting = true,
                              .written = it.written + (end - begin) > now(),
                              .has_copy = it.has_copy,
                              .uses = {}});
      movable.push_back(it.movable);
    }
    for (size_t call = begin; call < end; ++call) {
      step.calls.push_back(at(call).call);
      for (const Operand& operand : at(call).operands) {
        const auto [place, is_new] = places.try_emplace(operand.id, step.tensors.size());
        if (is_new) step.tensors.push_back({.id = operand.id, .bytes = operand.bytes, .uses = {}});
        if (is_new) movable.push_back(true);
        StepTensor& tensor = step.tensors[place->second];
        tensor.uses.push_back({call - begin, operand.slot});
        tensor.written |= operand.written && !tensor.lasting;
        tensor.needs_card |= operand.needs_card;
        if (!operand.movable && !tensor.lasting) movable[place->second] = false;
      }
    }
    std::erase_if(step.tensors, [&](const StepTensor& tensor) { return !movable[places[tensor.id]]; });
    return step;
  }

 private:
  static constexpr size_t kLeastEvidence = 32;  // calls
  static constexpr size_t kMostEvidence = 256;
  static constexpr size_t kLeastOldUses = 8;

  size_t latest(size_t calls) const { return now() - std::min(calls, records_.size()); }

  // A mask recurs in every layer, but a layer is no step: its weights are older than that, and do not recur.
  // In a real step, most uses of what is older than the step recur within it. Those that come less often,
  // such as the optimizer's under gradient accumulation, are left out.
  bool repeats_with(size_t length, size_t calls) const {
    size_t old = 0, recurring = 0;
    for (size_t call = now(); call > latest(old < kLeastOldUses ? kLongestStep : calls);) {
      const Record& record = at(--call);
      if (record.signature.anchor == 0 ||
          (record.signature.born > 1 && record.signature.born + length > call))
        continue;
      ++old;
      recurring += record.distance != 0 && record.distance <= length + length / 4 ? 1 : 0;
    }
    return recurring != 0 && 4 * recurring >= 3 * old;
  }

  void drop_oldest() {
    const auto last = last_seen_.find(records_.front().signature.anchor);
    if (last != last_seen_.end() && last->second == dropped_) last_seen_.erase(last);
    records_.pop_front();
    ++dropped_;
  }

  std::deque<Record> records_;
  size_t dropped_ = 0;
  std::unordered_map<uint64_t, size_t> last_seen_;  // by anchor
};

}  // namespace repage::paging
