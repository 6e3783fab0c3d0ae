#include "allocator/driver/device_wait.h"

namespace repage {
namespace {

template <class Signature, class Token>
void give_back(const DriverCall<Signature>& free, Token& token) {
  if (token && free.unchecked(token) != CUDA_SUCCESS) free(token);  // a second try, which throws
  token = {};
}

}  // namespace

void DeviceWait::run(bool has_room) {
  free_token();
  if (!has_room || !driver().segment_allocate.unless_full(&on_device_, kDeviceTokenBytes))
    driver().pinned_allocate(&on_host_, size_t{1}, 0U);
  free_token();
}

void DeviceWait::free_token() {
  give_back(driver().segment_free, on_device_);
  give_back(driver().pinned_free, on_host_);
}

}  // namespace repage
