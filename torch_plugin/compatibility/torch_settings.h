// The environment variables that configure PyTorch's own allocator, and what they mean under Repage.
#pragma once

#include <c10/util/env.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <sstream>

#include "../base/basics.h"

namespace repage::adapter {

// The settings in PYTORCH_CUDA_ALLOC_CONF, or in PYTORCH_ALLOC_CONF if that is not set, at the time of
// construction. For example:
//
//   expandable_segments:True,roundup_power2_divisions:[256:1,>:4]
//
// The syntax is not checked here, because PyTorch parses the same text and reports mistakes itself.
class TorchSettings {
 public:
  TorchSettings() {
    auto text = c10::utils::get_env(variable_);
    if (!text) text = c10::utils::get_env(variable_ = "PYTORCH_ALLOC_CONF");
    parse(text.value_or(""));
  }
  explicit TorchSettings(const std::string& text) { parse(text); }

  // Empty if the settings do not name it.
  std::optional<bool> expandable_segments() const {
    const auto text = value(kExpandable);
    return text ? std::optional(text->starts_with('T') || text->starts_with('t')) : std::nullopt;
  }

  // The name that the allocator reports. PyTorch parses `backend` after Repage is installed, and aborts if
  // the installed allocator has another name. So under backend:native, for example, Repage answers "native".
  std::string allocator_name() const { return value("backend").value_or("repage"); }

  std::optional<double> memory_fraction() const {
    const auto text = value(kFraction);
    if (!text) return std::nullopt;
    double fraction = -1;
    std::from_chars(text->data(), text->data() + text->size(), fraction);
    TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1, kFraction, " in ", variable_, " is '", *text,
                      "'. It must be a number from 0 to 1.");
    return fraction;
  }

  // Whether PyTorch will register every segment with NCCL, in which case no memory may move. The variable
  // named by kNcclHook asks for that, but PyTorch ignores it when expandable segments are on.
  bool nccl_registers_everything() const {
    auto text = c10::utils::get_env(kNcclHook);
    if (!text) text = c10::utils::get_env("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
    const bool on =
        text && !text->empty() && std::string_view("1yYtT").find(text->front()) != std::string::npos;
    return on && expandable_segments() != true;
  }

  // Prints the settings that have no effect under Repage, if there are any.
  void say_which_are_not_needed() const {
    std::string names;
    for (const auto& [key, value] : values_) {
      // The pinned_* settings belong to PyTorch's allocator of host memory, which Repage does not replace.
      const bool obeyed = key == kFraction || (key == kExpandable && expandable_segments() == false);
      if (!obeyed && !key.starts_with("pinned_")) names += (names.empty() ? "" : ", ") + key;
    }
    if (!names.empty())
      say(std::string("not needed with Repage, and ignored in ") + variable_ + ": " + names);
  }

  static bool nccl_graph_register_is_off() {
    int value = 1;  // NCCL's default
    std::istringstream text(c10::utils::get_env("NCCL_GRAPH_REGISTER").value_or(""));
    return text >> value && value == 0;
  }

  static bool caching_is_off() { return c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true; }

  static constexpr const char* kNcclHook = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";

 private:
  static constexpr const char* kExpandable = "expandable_segments";
  static constexpr const char* kFraction = "per_process_memory_fraction";

  void parse(const std::string& text) {
    std::string setting;
    bool in_list = false;
    for (const char letter : text + ",") {
      in_list = letter == '[' || (in_list && letter != ']');
      if (letter == ',' && !in_list) {
        add(std::exchange(setting, ""));
      } else if (std::isspace(static_cast<unsigned char>(letter)) == 0) {
        setting += letter;
      }
    }
  }

  void add(const std::string& setting) {
    const size_t colon = setting.find(':');
    if (colon != std::string::npos) values_[setting.substr(0, colon)] = setting.substr(colon + 1);
  }

  std::optional<std::string> value(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  const char* variable_ = "PYTORCH_CUDA_ALLOC_CONF";
  std::map<std::string, std::string> values_;
};

}  // namespace repage::adapter
