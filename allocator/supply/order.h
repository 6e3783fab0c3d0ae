#pragma once

#include "allocator/supply/section.h"

namespace repage {

// repage_request, checked.
struct Request {
  repage_pool* pool = nullptr;
  size_t size = 0;
  size_t alignment = kQuantum;
  void* stream = nullptr;
  uint64_t flags = 0;
};

// A function of the program's, and what to pass to it.
template <class Function>
struct Hook {
  Function* function = nullptr;
  void* user = nullptr;
};

// Where a block may go when the card has no room for it.
class Overflow {
 public:
  virtual bool is_open(const Parts& parts) const = 0;
  // Returns a taken block, or null. It keeps the lock.
  virtual Block* take(Section& held, const Miss& miss) = 0;

 protected:
  ~Overflow() = default;
};

// What is to be found: a block, what a buffer lacks of the request's size, or memory for no stream in
// particular. Unlike a Miss, it stays valid while the lock is let go.
struct Order {
  Pool& pool;
  Request request;
  Buffer* buffer = nullptr;
  bool ahead = false;
  Prediction prediction{};
  Overflow* overflow = nullptr;
  bool for_minimum = false;  // with `ahead`: what the pool lacks of its minimum takes the place of the size

  size_t size() const { return excess(round_up(request.size, kQuantum), buffer ? buffer->backed.load() : 0); }
  // Throws if the pool takes no request now.
  Miss miss(Section& held) const;
};

}  // namespace repage
