// One thread's call to an operator, with all the calls inside it. Its operands are *held* from their first
// appearance until the outermost call ends, since any of those calls may have their addresses.
#pragma once

#include "operators.h"
#include "tracked.h"

namespace repage::paging {

class Pager;

struct Hold {
  Pager* pager;
  TrackedPtr tracked;
  uint32_t slot;
  bool is_written = false;
  bool is_declared = false;  // the outermost call has it as an input or an output
  bool is_librarys = false;  // a library's operator made it, and did not return it
  bool feeds_a_product = false;
  bool is_table = false;  // of a gather
};

struct Visit final : at::ObserverContext {
  static inline thread_local Visit* current = nullptr;

  explicit Visit(const Operator& op) : op(op) {
    static std::atomic<uint64_t> count{0};
    number = ++count;
  }

  const Operator& op;
  uint64_t number;
  c10::SmallVector<const at::RecordFunction*, 4> calls;  // those that are under way, outermost first
  size_t library_depth = 0;  // of the outermost of those that is a library's, or 0
  c10::SmallVector<Hold, 8> holds;
  c10::SmallVector<const void*, 4> allocated;
  uint32_t slots = 0;  // small tensors take one too, so that slots do not depend on the batch's size

  Pager* pager = nullptr;  // of its first CUDA input: the one in whose journal it stands
  Signature signature;
  bool is_in_plan = false;
  double arithmetic = 0;  // seconds
  int64_t bytes = 0;
  bool computes_on_gpu = false;  // it has a CUDA output, or writes to a CUDA input

  // It writes to a subclass, whose code may do that with any kernel.
  bool writes_to_a_wrapper = false;

  // A sparse tensor's kernels reach storages that no call shows, so no thread may move anything meanwhile.
  void note_hidden_operands() {
    if (!hiding_) hiding_.emplace(hiding_visits_);
  }
  static bool any_has_hidden_operands() { return hiding_visits_ != 0; }

  // The program's living threads that have called an operator on a GPU, outside the backward pass.
  static int callers() { return callers_; }
  static void count_this_thread() { static thread_local const Counted counted(callers_); }

 private:
  class Counted {
   public:
    explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
    ~Counted() { --count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;

   private:
    std::atomic<int>& count_;
  };

  static inline std::atomic<int> hiding_visits_{0};
  static inline std::atomic<int> callers_{0};
  std::optional<Counted> hiding_;
};

}  // namespace repage::paging
