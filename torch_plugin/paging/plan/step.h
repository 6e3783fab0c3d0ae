// What the planner is given, and what it answers. Nothing in this folder knows CUDA or PyTorch.
//
// A *step* is the stretch of a program that repeats: a step of training, or one pass of inference. It is a
// sequence of calls to operators, and is taken to be a cycle. So a position of `calls.size()` or more lies in
// the next step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace repage::paging {

struct Call {
  double seconds;  // on the device
  int64_t demand;  // the most bytes that are live during it, if nothing is paged
};

struct Use {
  size_t call;
  uint32_t slot;  // tells the tensors of one call apart
};

struct StepTensor {
  uint64_t id = 0;
  int64_t bytes = 0;
  bool lasting = false;     // it lives through the whole step, as weights and optimizer state do
  bool written = false;     // so the host's copy of it does not stay good
  bool needs_card = false;  // some call reads it many times over, as a matrix product does
  bool has_copy = false;    // on the host, from an earlier plan
  std::vector<Use> uses;    // in order, and one at most for each call
};

struct Step {
  std::vector<Call> calls;
  std::vector<StepTensor> tensors;  // only those that may move
};

// A tensor may leave the card after one of its uses. Its copy back is queued just before the call at `fetch`.
struct Trip {
  size_t tensor;
  size_t use;
  size_t fetch;
};

struct Plan {
  std::vector<Trip> trips;
  std::vector<size_t> exiles;  // tensors that stay on the host, and are used there if at all
};

// The position of the use after `use`. After a lasting tensor's last use comes its first in the next step.
inline size_t next_use(const Step& step, const StepTensor& tensor, size_t use) {
  return use + 1 < tensor.uses.size() ? tensor.uses[use + 1].call : tensor.uses[0].call + step.calls.size();
}

// How many of its uses have another after them.
inline size_t pauses_of(const StepTensor& tensor) {
  return tensor.lasting || tensor.uses.empty() ? tensor.uses.size() : tensor.uses.size() - 1;
}

}  // namespace repage::paging
