#include "allocator/api/registry.h"

#include <pthread.h>

#include <memory>
#include <vector>

#include "allocator/api/arguments.h"
#include "allocator/device/blocks.h"
#include "allocator/device/pools.h"

namespace repage {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<repage_allocator*> all;
  std::optional<Settings> process_wide;
};

std::array<std::atomic<repage_allocator*>, kMostDevices> by_device{};

// Never destroyed, since blocks may be freed while the process exits. A forked child gets a new one with the
// same settings: the parent's may be locked by a thread that the child does not have.
Registry*& current_registry() {
  static Registry* registry = [] {
    pthread_atfork(nullptr, nullptr, [] {
      ++fork_count;
      auto* fresh = new Registry;
      fresh->process_wide = current_registry()->process_wide;
      current_registry() = fresh;
    });
    return new Registry;
  }();
  return registry;
}

class Locked {
 public:
  Registry* operator->() const { return registry_; }

 private:
  Registry* registry_ = current_registry();
  std::lock_guard<std::mutex> lock_{registry_->mutex};
};

repage_allocator* enrol(const Locked& registry, int device, void* context, const Settings& settings) {
  registry->all.reserve(registry->all.size() + 1);
  return registry->all.emplace_back(new repage_allocator(device, context, settings));
}

Settings process_settings(const Locked& registry) {
  return registry->process_wide ? *registry->process_wide : Settings::from_environment();
}

Settings changed(const Core& core, const char* text) {
  const Settings settings = core.settings.with(text, "settings");
  const bool contradicts = settings.vmm == (core.gpu.has_pages() ? VmmMode::kOff : VmmMode::kOn);
  if (contradicts) fail(REPAGE_BAD_SETTING, "settings: vmm cannot change once the allocator exists");
  return settings;
}

void configure_process(const char* text) {
  const Locked registry;
  const Settings settings = process_settings(registry).with(text, "settings");
  for (const bool apply : {false, true}) {
    for (repage_allocator* allocator : registry->all) {
      if (!allocator->process_wide) continue;
      const Lock lock(allocator->mutex);
      const Settings own = changed(*allocator, text);
      if (apply) allocator->configure(own);
    }
  }
  registry->process_wide = settings;
}

}  // namespace

repage_allocator* existing_device_allocator(int device) noexcept {
  return device >= 0 && device < kMostDevices ? by_device[device].load(std::memory_order_acquire) : nullptr;
}

std::optional<int> device_of_owner(Address address) {
  std::optional<int> device;
  directory().with_owner(address, [&](void* owner) { device = static_cast<Core*>(owner)->gpu.ordinal(); });
  return device;
}

}  // namespace repage

using namespace repage;

repage_status repage_create(const repage_options* options, repage_allocator** out) {
  return guarded([&] {
    required(out, "out") = nullptr;
    const repage_options given = options ? read_struct(options, "the options") : repage_options{};
    const Settings settings =
        Settings::from_environment().with(given.settings ? given.settings : "", "settings");
    *out = enrol(Locked(), given.device, given.context, settings);
  });
}

repage_status repage_destroy(repage_allocator* allocator) {
  // A forked child's copy holds nothing that the child could give back.
  if (!is_usable(allocator)) return REPAGE_OK;
  return guarded([&] {
    if (allocator->process_wide)
      fail(REPAGE_INVALID_ARGUMENT, "a device's process-wide allocator cannot be destroyed");
    {
      const Visit visit(allocator);
      tear_down(*allocator);
    }
    allocator->listener.reset();
    std::erase(Locked()->all, allocator);
    delete allocator;
  });
}

repage_status repage_device_allocator(int device, repage_allocator** out) {
  return guarded([&] {
    if ((required(out, "out") = existing_device_allocator(device))) return;
    if (device < 0 || device >= kMostDevices)
      fail(REPAGE_WRONG_DEVICE, "wrong device: there is no device ", device);
    const Locked registry;
    if ((*out = existing_device_allocator(device))) return;
    *out = enrol(registry, device, nullptr, process_settings(registry));
    (*out)->process_wide = true;
    by_device[device].store(*out, std::memory_order_release);
  });
}

int repage_fw_device_of(const void* pointer) { return device_of_owner(to_address(pointer)).value_or(-1); }

repage_status repage_configure(repage_allocator* allocator, const char* settings) {
  const char* text = settings ? settings : "";
  if (!allocator) return guarded([&] { configure_process(text); });
  return with_allocator(allocator, [&](Core& core) { core.configure(changed(core, text)); });
}
