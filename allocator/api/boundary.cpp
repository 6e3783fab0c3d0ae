#include "allocator/api/boundary.h"

#include <cstdio>

#include "allocator/report/shortage.h"
#include "allocator/report/validate.h"

repage_allocator::repage_allocator(int device, void* context, const repage::Settings& initial)
    : Core(device, static_cast<CUcontext>(context), initial), forks(repage::fork_count) {}

namespace repage {
namespace {

// Of a fixed size, so that reporting a lack of host memory needs none.
thread_local std::array<char, 16384> last_error{};

// An out-of-memory error that comes with figures.
struct Explained : Error {
  using Error::Error;
};

repage_status remember(repage_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

Core& checked(repage_allocator* allocator) {
  if (!allocator) fail(REPAGE_INVALID_ARGUMENT, "the allocator is NULL");
  if (!is_usable(allocator)) {
    fail(REPAGE_FORKED,
         "this allocator belongs to the parent process: CUDA cannot be used after a fork. Start the child "
         "with spawn.");
  }
  return *allocator;
}

}  // namespace

std::atomic<unsigned> fork_count{0};

repage_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    if (error.status() == REPAGE_OUT_OF_MEMORY && !dynamic_cast<const Explained*>(&error))
      last_shortage() = {};
    return remember(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return remember(REPAGE_OUT_OF_HOST_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return remember(REPAGE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return remember(REPAGE_INTERNAL_ERROR, "a callback threw an exception");
  }
}

repage_fw_shortage& last_shortage() {
  static thread_local repage_fw_shortage shortage{};
  return shortage;
}

Visit::Visit(repage_allocator* allocator) : core_(checked(allocator)), lock_(core_.mutex) {}

void Visit::finish() {
  if (core_.settings.validate) validate_or_abort(core_);
}

void validate_or_abort(Core& core) noexcept {
  try {
    validate(core);
  } catch (const Error& error) {
    warn(error.what());
    std::abort();
  } catch (const std::bad_alloc&) {
    warn("too little host memory to validate");
  }
}

void Visit::explain(const Shortage& shortage) {
  finish();
  last_shortage() = account_for(core_, shortage.size);
  throw Explained(REPAGE_OUT_OF_MEMORY, repage::explain(core_, shortage, last_shortage()));
}

}  // namespace repage

const char* repage_last_error() { return repage::last_error.data(); }

const char* repage_version() { return REPAGE_VERSION; }

const char* repage_status_name(repage_status status) {
  static constexpr std::array kNames{"ok",
                                     "out of memory",
                                     "over budget",
                                     "out of host memory",
                                     "out of address space",
                                     "invalid argument",
                                     "bad setting",
                                     "bad alignment",
                                     "size overflow",
                                     "double free",
                                     "foreign pointer",
                                     "interior pointer",
                                     "wrong device",
                                     "no driver",
                                     "driver error",
                                     "unsupported",
                                     "asleep",
                                     "capturing",
                                     "forked",
                                     "internal error"};
  static_assert(kNames.size() == REPAGE_INTERNAL_ERROR + 1);
  const auto index = static_cast<size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown status";
}
