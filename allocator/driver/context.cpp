#include "allocator/driver/context.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

CUdevice device_at(int ordinal) {
  int count = 0;
  driver().device_count(&count);
  if (ordinal < 0 || ordinal >= count) {
    fail(REPAGE_WRONG_DEVICE, "wrong device: there is no device ", ordinal, " (the driver has ", count, ")");
  }
  CUdevice device = 0;
  driver().device_get(&device, ordinal);
  return device;
}

}  // namespace

Context::Context(int ordinal, CUcontext own) : ordinal_(ordinal), device_(device_at(ordinal)), context_(own) {
  if (!own) {
    driver().primary_retain(&context_, device_);
    retained_ = true;
    return;
  }
  const DriverScope scope(own);
  CUdevice actual = 0;
  driver().context_device(&actual);
  if (actual != device_) {
    fail(REPAGE_WRONG_DEVICE, "wrong device: the context belongs to device ", actual, ", not to device ",
         ordinal);
  }
}

Context::~Context() {
  if (retained_) driver().primary_release.undo(device_);
}

int Context::attribute(int id) const {
  int value = 0;
  const CUresult result =
      driver().device_attribute.unchecked(&value, static_cast<CUdevice_attribute>(id), device_);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED) return 0;
  if (result != CUDA_SUCCESS) fail_driver_call(driver().device_attribute.name, result);
  return value;
}

void Context::check_peer(int ordinal) const {
  int reaches = 1;
  if (ordinal != ordinal_) driver().can_access_peer(&reaches, device_at(ordinal), device_);
  if (!reaches) fail(REPAGE_UNSUPPORTED, "device ", ordinal, " cannot reach the memory of device ", ordinal_);
}

std::vector<int> devices_with_a_context() {
  int count = 0;
  driver().device_count(&count);
  std::vector<int> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    unsigned flags = 0;
    int active = 0;
    driver().primary_state(device_at(ordinal), &flags, &active);
    if (active) devices.push_back(ordinal);
  }
  return devices;
}

DriverScope::DriverScope(CUcontext context) {
  CUcontext current = nullptr;
  driver().context_current(&current);
  if (current != context) {
    driver().context_push(context);
    pushed_ = true;
  }
  try {
    driver().exchange_capture_mode(&mode_);
  } catch (...) {
    leave_context();
    throw;
  }
}

DriverScope::~DriverScope() {
  driver().exchange_capture_mode.undo(&mode_);
  leave_context();
}

void DriverScope::leave_context() const noexcept {
  CUcontext popped = nullptr;
  if (pushed_) driver().context_pop.undo(&popped);
}

}  // namespace repage
