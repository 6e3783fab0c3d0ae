#include "allocator/api/boundary.h"

#include <cstdio>

#include "allocator/report/shortage.h"

namespace repage {
namespace {

// Of a fixed size, so that reporting a lack of host memory needs none.
thread_local std::array<char, 16384> last_error{};
thread_local repage_fw_shortage last_shortage{};
std::atomic<repage_fw_reader> shortage_reader{REPAGE_FW_READER_NATIVE};

repage_status remember(repage_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

}  // namespace

std::atomic<unsigned> fork_count{0};

DeviceAllocator& checked(repage_allocator* allocator) {
  if (!allocator) fail(REPAGE_INVALID_ARGUMENT, "the allocator is NULL");
  if (!is_usable(allocator)) {
    fail(REPAGE_FORKED,
         "this allocator belongs to the parent process: CUDA cannot be used after a fork. Start the child "
         "with spawn.");
  }
  return *allocator;
}

repage_status report_exception() noexcept {
  try {
    try {
      throw;
    } catch (const Shortage& shortage) {
      last_shortage = shortage.account;
      return remember(REPAGE_OUT_OF_MEMORY, explain(shortage, shortage_reader).c_str());
    }
  } catch (const Error& error) {
    if (error.status() == REPAGE_OUT_OF_MEMORY) last_shortage = {};
    return remember(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return remember(REPAGE_OUT_OF_HOST_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return remember(REPAGE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return remember(REPAGE_INTERNAL_ERROR, "a callback threw an exception");
  }
}

}  // namespace repage

const repage_fw_shortage* repage_fw_last_shortage() { return &repage::last_shortage; }

void repage_fw_set_reader(repage_fw_reader reader) { repage::shortage_reader = reader; }

const char* repage_fw_paging_cost(void) { return repage::paging_cost(); }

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
