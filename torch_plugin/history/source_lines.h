// Source lines.
#pragma once

#include <array>

#include "../base/basics.h"

namespace repage::adapter {

// Finds the source line in a recorded stack. Only PyTorch's snapshot code can read a stack, so the Python
// package gives a function that takes a snapshot, and while it runs, this thread's snapshots hold that stack
// alone.
class SourceLines {
 public:
  using Finder = void (*)(char* line, size_t capacity);

  static void set_finder(Finder finder) { finder_ = finder; }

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
