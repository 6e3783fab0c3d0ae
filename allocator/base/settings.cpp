#include "allocator/base/settings.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <string>

#include "allocator/base/error.h"
#include "allocator/base/host_memory.h"

namespace repage {
namespace {

using Text = std::string_view;

constexpr size_t kLongestText = 4096;

Text trimmed(Text text) {
  constexpr Text kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return first == Text::npos ? Text{} : text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// A file of variables may come with a byte-order mark, and `docker --env-file` leaves the quotes on.
Text unwrapped(Text text) {
  constexpr Text kMark = "\xEF\xBB\xBF";
  text = trimmed(text.starts_with(kMark) ? text.substr(kMark.size()) : text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::string lowered(Text text) {
  std::string result(trimmed(text));
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

struct Quantity {
  double number;
  Text unit;
};

std::optional<Quantity> quantity(Text text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !(number >= 0)) return {};
  return Quantity{number, trimmed({rest, text.end()})};
}

std::optional<double> share(Text text) {
  const auto q = quantity(text);
  if (!q || q->unit != "%" || q->number > 100) return {};
  return q->number / 100;
}

std::optional<size_t> size(Text text) {
  const auto q = quantity(text);
  if (!q) return {};
  double bytes = q->number;
  if (q->unit.empty()) {
    // "spill:16" surely does not mean 16 bytes, but nothing says what it does mean.
    if (bytes != 0 && bytes < kMiB) return {};
  } else if (q->unit != "b") {
    const size_t power = Text("kmgt").find(q->unit.front());
    const Text suffix = q->unit.substr(1);
    if (power == Text::npos || !(suffix.empty() || suffix == "b" || suffix == "ib")) return {};
    bytes *= static_cast<double>(kKiB << (10 * power));
  }
  if (bytes > static_cast<double>(kLargestSize)) return {};
  return static_cast<size_t>(bytes);
}

std::optional<bool> toggle(Text text) {
  if (text == "on" || text == "true" || text == "1") return true;
  if (text == "off" || text == "false" || text == "0") return false;
  return {};
}

template <class Field, class Value>
bool assign(Field& field, const std::optional<Value>& value) {
  if (value) field = *value;
  return value.has_value();
}

bool assign_amount(std::optional<Amount>& field, Text text, Text unset) {
  field.reset();
  return text == unset || assign(field.emplace().share, share(text)) || assign(field->bytes, size(text));
}

bool assign_spill(Settings& settings, Text text) {
  settings.spill_is_auto = text == "auto";
  if (settings.spill_is_auto) {
    settings.spill = HostMemory::read().share(local_ranks());
    return true;
  }
  return assign(settings.spill, toggle(text) == false ? 0 : size(text));
}

bool assign_release_after(Settings& settings, Text text) {
  constexpr std::array<std::pair<Text, double>, 7> kMilliseconds{
      {{"ms", 1}, {"", 1e3}, {"s", 1e3}, {"sec", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}}};
  constexpr double kYear = 365 * 24 * 3.6e6;
  settings.release_after.reset();
  if (toggle(text) == false) return true;
  const auto q = quantity(text);
  for (const auto& [unit, factor] : kMilliseconds) {
    if (q && q->unit == unit && q->number * factor >= 1 && q->number * factor <= kYear)
      settings.release_after.emplace(static_cast<int64_t>(q->number * factor));
  }
  return settings.release_after.has_value();
}

bool assign_vmm(Settings& settings, Text text) {
  const auto on = toggle(text);
  settings.vmm = !on ? VmmMode::kAuto : *on ? VmmMode::kOn : VmmMode::kOff;
  return on || text == "auto";
}

bool assign_streams(Settings& settings, Text text) {
  settings.streams = text == "separate" ? StreamMode::kSeparate
                     : text == "shared" ? StreamMode::kShared
                                        : StreamMode::kAuto;
  return settings.streams != StreamMode::kAuto || text == "auto";
}

struct Key {
  Text name;
  const char* choices;
  bool (*assign)(Settings&, Text);
};

constexpr std::array<Key, 10> kKeys{{
    {"fraction", "a share of the card such as 80%, a size such as 20GiB, or none",
     [](Settings& s, Text v) { return assign_amount(s.fraction, v, "none"); }},
    {"headroom", "a size such as 512MiB, a share of the card such as 2%, or auto",
     [](Settings& s, Text v) { return assign_amount(s.headroom, v, "auto"); }},
    {"lasting_streams", "on or off",
     [](Settings& s, Text v) { return assign(s.lasting_streams, toggle(v)); }},
    {"limit", "a size such as 20GiB, a share of the card such as 80%, or none",
     [](Settings& s, Text v) { return assign_amount(s.limit, v, "none"); }},
    {"release_after", "a time from 1ms to a year, such as 30s or 5min, or off", assign_release_after},
    {"slack", "a share from 0% to 100%, or auto",
     [](Settings& s, Text v) { return (s.slack = share(v)) || v == "auto"; }},
    {"spill", "a size such as 16GiB, auto or off", assign_spill},
    {"streams", "auto, separate or shared", assign_streams},
    {"validate", "on or off", [](Settings& s, Text v) { return assign(s.validate, toggle(v)); }},
    {"vmm", "auto, on or off", assign_vmm},
}};

size_t index_of_key(Text name, const char* origin) {
  const std::string wanted = lowered(name);
  std::string known;
  for (size_t i = 0; i < kKeys.size(); ++i) {
    if (kKeys[i].name == wanted) return i;
    known.append(i ? ", " : "").append(kKeys[i].name);
  }
  fail(REPAGE_BAD_SETTING, origin, ": unknown key '", name, "'; write key:value, with one of the keys ",
       known);
}

}  // namespace

Settings Settings::with(Text text, const char* origin) const {
  if (text.size() > kLongestText)
    fail(REPAGE_BAD_SETTING, origin, " is longer than ", kLongestText, " bytes");
  Settings result = *this;
  text = unwrapped(text);
  while (!text.empty()) {
    const size_t comma = std::min(text.find_first_of(",\n"), text.size());
    const Text item = trimmed(text.substr(0, comma));
    text.remove_prefix(std::min(comma + 1, text.size()));
    if (item.empty()) continue;
    const size_t colon = std::min(item.find_first_of(":="), item.size());
    const Key& key = kKeys[index_of_key(trimmed(item.substr(0, colon)), origin)];
    const Text value = trimmed(item.substr(std::min(colon + 1, item.size())));
    if (!key.assign(result, lowered(value))) {
      fail(REPAGE_BAD_SETTING, origin, ": bad value '", value, "' for ", key.name, "; it takes ",
           key.choices);
    }
  }
  return result;
}

Settings Settings::from_environment() {
  const char* text = std::getenv("REPAGE_CONF");
  return Settings{}.with(text ? text : "", "REPAGE_CONF");
}

}  // namespace repage
