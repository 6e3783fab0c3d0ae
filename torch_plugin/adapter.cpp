// The adapter makes Repage PyTorch's CUDA allocator. It implements PyTorch's CUDAAllocator class by calling
// librepage, which these files call "the core". The core decides where memory goes; the adapter translates.
//
// A file includes its own folder and those below it:
//
//   *_methods.h     The methods of CUDAAllocator, one group to a file
//   paging/         The pager, which moves tensors to the host and back while a job does not fit
//   requests/       Allocating and freeing, and the state of each device
//   history/        Statistics, snapshots and recorded history
//   pools/          The pools of graphs, of torch.cuda.MemPool and of repage.region()
//   compatibility/  What depends on torch's version, its settings and its symbol names
//   base/           Small tools, and the terms that the other files use (start with basics.h)
//
// The adapter is compiled on the user's machine, and PyTorch's headers take seconds to compile. So there are
// only two translation units: paging.cpp for the pager, which C++ programs do without, and this one. It holds
// the two ways in: repage::install_in_torch() for C++ programs, and the C functions that the Python package
// calls.

// PyTorch's Linux builds define this. Without it, its headers warn that expandable segments are unsupported.
#define PYTORCH_C10_DRIVER_API_SUPPORTED

#include "repage/torch.hpp"

#include "block_methods.h"
#include "history_methods.h"
#include "outcome.h"
#include "pool_methods.h"
#include "requests/relocation.h"
#include "sharing_methods.h"
#include "startup_methods.h"

namespace repage {

void install_in_torch() {
  using namespace adapter;
  using Allocator = ForThisTorch<SharingMethods<PoolMethods<HistoryMethods<BlockMethods<StartupMethods>>>>>;
  static std::mutex mutex;
  static cca::CUDAAllocator* ours = nullptr;
  const std::lock_guard lock(mutex);
  if (ours != nullptr && ours == cca::get()) return;
  TORCH_CHECK(!cca::get()->initialized(),
              "It is too late to install Repage: CUDA has started, and PyTorch's allocator with it. Install "
              "Repage before the first CUDA tensor or call, or start a Python program with `repage run`.");
  if (ours == nullptr) {
    TORCH_CHECK_VALUE(repage_configure(nullptr, "") == REPAGE_OK, repage_last_error());
    Tap::load();
    requests = new Requests;
    requests->plain_demands.start();
    ours = new Allocator;
  }
  cca::allocator.store(ours);
  // torch.accelerator and device-independent code get the allocator from c10 instead, which ignores a new one
  // of lower priority than the present one. Use the lowest priority that works, so that another allocator can
  // replace Repage later in the same way.
  for (int priority = 0; priority <= UINT8_MAX && c10::GetAllocator(c10::kCUDA) != ours; ++priority) {
    c10::SetAllocator(c10::kCUDA, ours, priority);
  }
}

}  // namespace repage

namespace {

using repage::adapter::attempt;
using repage::adapter::check;
using repage::adapter::kDone;
using repage::adapter::last_error;
using repage::adapter::Outcome;
using repage::adapter::requests;

}  // namespace

// Except for repage_adapter_error, each function returns an Outcome. Those below repage_adapter_configure may
// be called only after repage_adapter_install has succeeded.
extern "C" {

REPAGE_API const char* repage_adapter_error() { return last_error.c_str(); }

REPAGE_API int repage_adapter_install() { return attempt(repage::install_in_torch); }

REPAGE_API int repage_adapter_configure(const char* settings) {
  return attempt(
      [&] { TORCH_CHECK_VALUE(repage_configure(nullptr, settings) == REPAGE_OK, repage_last_error()); });
}

// ---- What holds the memory: python/repage/_diagnose/records.py describes these ----

REPAGE_API int repage_adapter_set_reader(int reader) {
  return attempt([&] { repage_fw_set_reader(static_cast<repage_fw_reader>(reader)); });
}

REPAGE_API int repage_adapter_find_lines(repage::adapter::SourceLines::Lookup lookup,
                                         const char* const* plumbing, size_t count) {
  return attempt([&] { repage::adapter::SourceLines::start(lookup, {plumbing, plumbing + count}); });
}

REPAGE_API int repage_adapter_find_failure(const char* text, const char** message, int* device, size_t* live,
                                           size_t* spilled, size_t* request) {
  return attempt([&] {
    static thread_local repage::adapter::Failure failure;
    failure = repage::adapter::Failure::find(text);
    *message = failure.message.c_str();
    *device = failure.shortage.device;
    *live = failure.shortage.live;
    *spilled = failure.shortage.spilled;
    *request = failure.shortage.request;
  });
}

REPAGE_API int repage_adapter_awake_bytes(int device, void* const* pointers, size_t count, size_t* bytes) {
  return attempt([&] {
    const std::unordered_set<void*> wanted(pointers, pointers + count);
    *bytes = 0;
    repage::adapter::for_each_awake_block(
        requests->devices.open(static_cast<c10::DeviceIndex>(device)).core,
        [&](void* at, size_t size) { *bytes += wanted.contains(at) ? size : 0; });
  });
}

REPAGE_API int repage_adapter_record_for_report() {
  return attempt([&] { requests->listeners.record_for_report(); });
}

REPAGE_API int repage_adapter_levels(int device, const repage::adapter::Level** levels, size_t* count) {
  return attempt([&] {
    static thread_local std::vector<repage::adapter::Level> copy;
    copy = requests->devices.open(static_cast<c10::DeviceIndex>(device)).watched.levels.read();
    *levels = copy.data();
    *count = copy.size();
  });
}

REPAGE_API int repage_adapter_holders_at_peak(int device, const repage::adapter::Holding** holdings,
                                              size_t* count) {
  return attempt([&] {
    static thread_local std::vector<repage::adapter::Holding> copy;
    copy = requests->devices.open(static_cast<c10::DeviceIndex>(device)).watched.holders.at_peak();
    *holdings = copy.data();
    *count = copy.size();
  });
}

// ---- Settings, statistics and regions ----

// Takes the text of a change to PyTorch's allocator settings, on a torch that has no C++ hook for that.
REPAGE_API int repage_adapter_on_torch_settings(const char* text) {
  return attempt([&] { requests->plain_demands.on_settings(text); });
}

// Gives a device's statistics as JSON, valid until this thread asks again. It gives null for a device that
// has not been opened, because opening it would start CUDA.
REPAGE_API int repage_adapter_stats(int device, const char** json) {
  return attempt([&] {
    *json = nullptr;
    if (requests->devices.count() != 0) std::ignore = requests->devices.find(device);  // refuses a bad index
    // Another library may have used the device before PyTorch has.
    if (repage_allocator* core = repage_fw_existing_allocator(device))
      check(repage_format_stats(core, REPAGE_FORMAT_JSON, json));
  });
}

// Calls no driver. It leaves `stats` as it is for a device that has not been opened.
REPAGE_API int repage_adapter_peek_stats(int device, repage_stats* stats) {
  return attempt([&] {
    if (repage_allocator* core = repage_fw_existing_allocator(device))
      check(repage_fw_peek_stats(core, stats));
  });
}

// Starts a `with repage.region(tag)` block on this thread. The empty tag starts repage.plain_memory().
REPAGE_API int repage_adapter_enter(const char* tag) {
  return attempt([&] { requests->regions.enter(tag); });
}

// Gives the number of the newest CUDA graph or used MemPool that still exists, or 0. While one is being
// captured or used, it gives -1.
REPAGE_API int repage_adapter_newest_graph(int64_t* number) {
  return attempt([&] { *number = repage::adapter::newest_graph(); });
}

REPAGE_API int repage_adapter_nccl_graph_register_was_off(int* off) {
  return attempt([&] { *off = requests->nccl_graph_register_off ? 1 : 0; });
}

REPAGE_API int repage_adapter_leave() { return attempt(repage::adapter::Regions::leave); }

REPAGE_API int repage_adapter_sleep(const char* tag, int discard) {
  const repage_sleep_mode mode = discard != 0 ? REPAGE_SLEEP_DISCARD : REPAGE_SLEEP_KEEP;
  return attempt([&] { requests->regions.tagged(tag).sleep(mode); });
}

REPAGE_API int repage_adapter_wake(const char* tag) {
  return attempt([&] {
    for (;;) {
      try {
        return requests->regions.tagged(tag).wake();
      } catch (const c10::OutOfMemoryError&) {  // the pager may have filled the room that the sleep made
        const repage_fw_shortage shortage = *repage_fw_last_shortage();
        auto* paging = repage::adapter::PagingHooks::installed.load();
        auto* device = requests->devices.find(shortage.device);
        if (paging == nullptr || device == nullptr || !paging->make_room(*device, shortage.request)) throw;
      }
    }
  });
}

// It may be called before repage_adapter_install.
REPAGE_API int repage_adapter_spill_is_on(int* on) {
  return attempt([&] { check(repage_fw_spill_is_on(on)); });
}

// Starts or ends a `with repage.no_spill()` block.
REPAGE_API int repage_adapter_ban_spill(int on) {
  return attempt([&] { requests->spill_ban.set(on != 0); });
}

// It leaves its result as it is for a device that has not been opened.
REPAGE_API int repage_adapter_spilled_bytes(int device, repage_fw_gauge* out) {
  return attempt([&] {
    if (const auto* used = requests->devices.find(device))
      std::ranges::copy(repage::adapter::counters_of(used->core, false).spilled_bytes, out);
  });
}

// Gives the bytes of a storage that are on the host, or -1 if it must stay where it is.
REPAGE_API int repage_adapter_host_bytes(const c10::StorageImpl* storage, int64_t* bytes) {
  return attempt([&] {
    const auto found = repage::adapter::placement_if_movable(*storage);
    *bytes = found ? static_cast<int64_t>(std::min(found->host_bytes, storage->nbytes())) : -1;
  });
}

REPAGE_API int repage_adapter_move(c10::StorageImpl** storages, size_t count, int to_host, size_t* moved) {
  repage::adapter::Relocation relocation(to_host != 0);
  const Outcome outcome = attempt([&] {
    for (c10::StorageImpl* storage : std::span(storages, count)) *moved += relocation.move(*storage);
  });
  const Outcome finished = attempt([&] { relocation.finish(); });
  return finished != kDone ? finished : outcome;
}

}  // extern "C"
