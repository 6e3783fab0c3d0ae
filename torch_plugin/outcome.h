// An exception cannot pass through ctypes. So each C function of the adapter returns an Outcome and leaves
// the message in `last_error`, and the Python package raises the exception of that name.
#pragma once

#include "requests/requests.h"

namespace repage::adapter {

enum Outcome : int { kDone, kRuntimeError, kValueError, kOutOfMemoryError };

inline thread_local std::string last_error;

// For a shortage that came straight from the core, as that of a wake does.
inline void finish_last_error() {
  if (last_error != repage_last_error()) return;
  const repage_fw_shortage shortage = *repage_fw_last_shortage();
  if (auto* device = requests->devices.find(shortage.device))
    last_error = finish_message(last_error, shortage, *device, requests->listeners);
}

template <typename Action>
Outcome attempt(const Action& action) noexcept {
  try {
    action();
    return kDone;
  } catch (const c10::Error& error) {
    last_error = error.what_without_backtrace();
    if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) {
      or_say("describing a shortage", finish_last_error);
      return kOutOfMemoryError;
    }
    return dynamic_cast<const c10::ValueError*>(&error) != nullptr ? kValueError : kRuntimeError;
  } catch (const std::exception& error) {
    last_error = error.what();
    return kRuntimeError;
  }
}

}  // namespace repage::adapter
