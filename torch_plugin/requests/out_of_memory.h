// Reports a failed request as PyTorch's allocator would: to the profiler, the history and the out-of-memory
// observers, and then as a torch.OutOfMemoryError.
#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "../history/listeners.h"
#include "device.h"

namespace repage::adapter {

// A recent out-of-memory error of the process. When Python shows one, it reads here how much was live, since
// temporary tensors have been freed by then. Several are kept, because threads and devices fail together.
struct Failure {
  std::string message;
  repage_fw_shortage shortage{};

  static void remember(Failure failure) {
    const std::lock_guard lock(mutex_);
    recent().push_front(std::move(failure));
    if (recent().size() > kMostKept) recent().pop_back();
  }

  // The latest whose message starts `text`, to which PyTorch may have appended a C++ stack. With null, the
  // latest of all. Its message is empty if there is none.
  static Failure find(const char* text) {
    const std::lock_guard lock(mutex_);
    for (const Failure& failure : recent()) {
      if (text == nullptr || std::string_view(text).starts_with(failure.message)) return failure;
    }
    return {};
  }

 private:
  static constexpr size_t kMostKept = 32;

  static std::deque<Failure>& recent() {
    static auto* kept = new std::deque<Failure>;  // never destroyed: threads may fail while the process exits
    return *kept;
  }

  static inline std::mutex mutex_;
};

// Lines such as "  3.12 GiB in 400 blocks from train.py:12 (step)", largest first.
inline std::string describe_holders(const std::vector<Holding>& holdings) {
  constexpr size_t kMostLines = 5;
  const auto row = [](const Holding& held, const std::string& origin) {
    return c10::str("  ", c10::CachingAllocator::format_size(held.bytes), " in ", held.blocks,
                    held.blocks == 1 ? " block " : " blocks ", origin, "\n");
  };
  std::string text;
  Holding others, unseen;
  size_t lines = 0;
  for (const Holding& held : summed_by_line(holdings)) {
    if (held.site == nullptr) {
      unseen = held;
    } else if (++lines <= kMostLines) {
      text += row(held, "from " + held.site->line.text());
    } else {
      others += held;
    }
  }
  if (others.blocks != 0) text += row(others, "from other lines");
  if (unseen.blocks != 0) text += row(unseen, "from before the history began");
  return text.empty() ? "" : "Live memory by the line that allocated it:\n" + text;
}

// Completes the core's message, and remembers it. It decodes no stack and runs no Python, because cuDNN and
// batch-size finders provoke this error many times and catch it.
inline std::string finish_message(std::string message, const repage_fw_shortage& shortage, Device& device,
                                  const Listeners& listeners) {
  if (shortage.total == 0) return message;
  if (listeners.finds_holders())
    message.insert(message.rfind('\n') + 1, describe_holders(device.watched.holders.awake(device.core)));
  Failure::remember({message, shortage});
  return message;
}

// Call this before any other call to the core on this thread, which could replace the message and the figures
// of the failure.
[[noreturn]] inline void throw_failure(repage_status status, Device& device, const repage_request& request,
                                       Listeners& listeners) {
  std::string message = repage_last_error();
  repage_fw_shortage shortage{};
  if (status == REPAGE_OUT_OF_MEMORY) {
    shortage = *repage_fw_last_shortage();
  } else {
    // These statuses become out-of-memory errors too. A program that catches that error to try a smaller
    // batch expects it also for a request so large that no addresses can be reserved for it.
    TORCH_CHECK(status == REPAGE_OUT_OF_ADDRESS_SPACE || status == REPAGE_SIZE_OVERFLOW ||
                    status == REPAGE_OUT_OF_HOST_MEMORY,
                "Repage: ", message);
    const std::string size =
        request.size >> 60 != 0 ? "more than 1EB memory" : c10::CachingAllocator::format_size(request.size);
    message = "CUDA out of memory. Tried to allocate " + size + ". Repage: " + message;
  }
  const repage_fw_counters counters = counters_of(device.core, false);
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), counters.bytes[0].current,
                                   counters.reserved_bytes[0].current, {c10::DeviceType::CUDA, device.index});
  Tap::on_failure(device.index, request.size, request.stream);
  device.history.note(History::Action::OOM, shortage.free, request.size, request.stream, kDefaultPool,
                      ThreadNotes::mine().stack);
  message = finish_message(std::move(message), shortage, device, listeners);
  const auto allowed = static_cast<size_t>(static_cast<double>(shortage.total) * device.memory_fraction);
  for (const auto& observer : listeners.observers())
    observer(device.index, request.size, allowed, shortage.free);
  // PyTorch's allocator has emptied its cache by now, and a program may size its next try by what is free.
  if (!device.pools.may_be_capturing()) repage_trim(device.core, 0);
  C10_THROW_ERROR(OutOfMemoryError, message);
}

}  // namespace repage::adapter
