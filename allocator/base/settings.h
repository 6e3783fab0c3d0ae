#pragma once

#include <optional>
#include <string_view>

#include "allocator/base/units.h"

namespace repage {

// A size in bytes, or a share of the card.
struct Amount {
  size_t bytes = 0;
  double share = 0;

  size_t of(size_t card) const { return bytes + static_cast<size_t>(share * static_cast<double>(card)); }
};

// An upper bound in bytes, where unset means none.
inline size_t bound(const std::optional<Amount>& amount, size_t card) {
  return amount ? amount->of(card) : kUnlimited;
}

enum class VmmMode : uint8_t { kAuto, kOn, kOff };

enum class StreamMode : uint8_t { kAuto, kSeparate, kShared };

// docs/reference/settings.md describes each.
struct Settings {
  std::optional<Amount> limit;
  std::optional<Amount> fraction;  // the framework's own limit, which cannot lift `limit`
  std::optional<Amount> headroom;  // unset: auto
  std::optional<double> slack;     // unset: auto
  size_t spill = 0;
  bool spill_is_auto = false;  // then `spill` is this process's share of the host
  std::optional<std::chrono::milliseconds> release_after;
  VmmMode vmm = VmmMode::kAuto;
  StreamMode streams = StreamMode::kAuto;
  bool lasting_streams = false;
  bool validate = false;

  // These settings, changed by "key:value,key:value". An error names `origin`, the fault and the choices.
  Settings with(std::string_view text, const char* origin) const;
  static Settings from_environment();
};

}  // namespace repage
