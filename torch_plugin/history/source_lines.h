// Turns a recorded call stack into a line such as "train.py:12 (forward)", for the out-of-memory message.
#pragma once

#include <array>

#include "../base/basics.h"

namespace repage::adapter {

// A recorded stack is opaque. Only PyTorch's Python bindings can decode one, and they do so only as part of
// torch.cuda.memory_snapshot(). So the stack takes a round trip:
//
// 1. of(stack) notes the stack as this thread's question, and calls the finder that the Python package set.
// 2. The finder calls torch.cuda.memory_snapshot(), which asks the allocator for a snapshot.
// 3. The allocator sees asked(), and answers with question(): one made-up segment that has this stack.
// 4. The finder picks a frame from the decoded stack, and writes it to `line`.
class SourceLines {
 public:
  using Finder = void (*)(char* line, size_t capacity);

  static void set_finder(Finder finder) { finder_ = finder; }

  // Empty if there is no stack, or no finder, as in a C++ program.
  static std::string of(const Context& stack) {
    const Finder finder = finder_;
    if (!stack || finder == nullptr) return "";
    const Override<const Context*> asking(question_, &stack);
    std::array<char, 1024> line{};
    finder(line.data(), line.size() - 1);
    return line.data();
  }

  static bool asked() { return question_ != nullptr; }

  static cca::SnapshotInfo question() {
    cca::SnapshotInfo snapshot{};
    snapshot.segments.emplace_back().context_when_allocated = *question_;
    return snapshot;
  }

 private:
  static inline std::atomic<Finder> finder_{nullptr};
  static inline thread_local const Context* question_ = nullptr;
};

}  // namespace repage::adapter
