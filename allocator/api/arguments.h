#pragma once

// Checks of what callers pass. Each throws an Error that names the fault.

#include <cstring>
#include <string_view>

#include "allocator/api/boundary.h"

namespace repage {

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) fail(REPAGE_INVALID_ARGUMENT, name, " is NULL");
  return *pointer;
}

void check_struct_size(size_t size, const char* name);

// A caller's struct, of an older or a newer version than ours.
template <class Struct>
Struct read_struct(const Struct* theirs, const char* name) {
  const size_t size = required(theirs, name).struct_size;
  check_struct_size(size, name);
  const auto* bytes = reinterpret_cast<const char*>(theirs);
  if (size > sizeof(Struct) &&
      std::any_of(bytes + sizeof(Struct), bytes + size, [](char c) { return c != 0; })) {
    fail(REPAGE_UNSUPPORTED, name, " sets fields that Repage ", REPAGE_VERSION, " does not know");
  }
  Struct ours{};
  std::memcpy(&ours, theirs, std::min(size, sizeof ours));
  return ours;
}

// Fields that we do not know become zero.
template <class Struct>
void write_struct(Struct* theirs, Struct ours, const char* name) {
  const size_t size = ours.struct_size = required(theirs, name).struct_size;
  check_struct_size(size, name);
  std::memset(static_cast<void*>(theirs), 0, size);
  std::memcpy(theirs, &ours, std::min(size, sizeof ours));
}

// The flags with which a request may be served from its stream's cache, and all of them.
inline constexpr uint64_t kHitFlags = uint64_t{REPAGE_NO_SPILL | REPAGE_TRANSIENT_STREAM} |
                                      REPAGE_FW_FROM_TORCH | REPAGE_FW_OPTIONAL | REPAGE_FW_AT_ONCE |
                                      REPAGE_FW_INTO_HEADROOM;
inline constexpr uint64_t kRequestFlags = kHitFlags | REPAGE_PREFER_HOST;

void check_size(size_t size);

// C lets any int through, so the value is read as one.
template <class Enum>
Enum checked_enum(const Enum& given, Enum last, const char* name) {
  int value = 0;
  std::memcpy(&value, &given, sizeof value);
  if (value < 0 || value > last) fail(REPAGE_INVALID_ARGUMENT, "unknown ", name, ' ', value);
  return given;
}

std::string_view checked_name(const char* name);
Request request_of(const repage_request* given);

}  // namespace repage
