// Creating, configuring and destroying allocators.

#include "allocator/api/arguments.h"
#include "allocator/api/registry.h"

using namespace repage;

repage_status repage_create(const repage_options* options, repage_allocator** out) {
  return guarded([&] {
    required(out, "out") = nullptr;
    const repage_options given = options ? read_struct(options, "the options") : repage_options{};
    const Settings settings =
        Settings::from_environment().with(given.settings ? given.settings : "", "settings");
    Registry::instance();
    *out = new repage_allocator(given.device, static_cast<CUcontext>(given.context), settings, {});
  });
}

repage_status repage_destroy(repage_allocator* allocator) {
  if (!is_usable(allocator)) return REPAGE_OK;
  return guarded([&] {
    if (Registry::instance().contains(allocator))
      fail(REPAGE_INVALID_ARGUMENT, "a device's process-wide allocator cannot be destroyed");
    allocator->shut_down();
    delete allocator;
  });
}

repage_status repage_device_allocator(int device, repage_allocator** out) {
  return guarded([&] {
    required(out, "out") = nullptr;
    *out = Registry::instance().find_or_create(device);
  });
}

repage_allocator* repage_fw_existing_allocator(int device) { return Registry::find(device); }

repage_status repage_configure(repage_allocator* allocator, const char* settings) {
  const char* text = settings ? settings : "";
  return guarded(
      [&] { allocator ? checked(allocator).configure(text) : Registry::instance().configure(text); });
}

int repage_fw_device_of(const void* pointer) {
  return directory().device_of(to_address(pointer)).value_or(-1);
}
