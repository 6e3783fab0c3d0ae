#include "simulator/core/calls.h"

#include <cstdlib>
#include <sstream>

#include "simulator/core/machine.h"

namespace sim {

std::optional<Call> Call::parse(const char* name) {
  if (name == nullptr || name == std::string_view("any")) return std::nullopt;
  for (Call call; call.index_ < kNames.size(); ++call.index_) {
    if (kNames[call.index_] == name) return call;
  }
  die(std::string("no driver call has the base name ") + name);
}

Calls::Calls() {
  const char* text = std::getenv("CUDA_SIM_FAIL");
  if (text == nullptr || *text == '\0') return;
  std::istringstream words(text);
  std::string name;
  Fault fault{};
  if (!(words >> name >> fault.nth >> fault.error >> fault.count)) {
    die(std::string("CUDA_SIM_FAIL must be \"CALL NTH ERROR COUNT\", not ") + text);
  }
  fault.call = Call::parse(name.c_str());
  add_fault(fault);
}

uint64_t Calls::counted(std::optional<Call> call) const {
  if (call) return counts_[call->index()];
  uint64_t total = 0;
  for (const auto& count : counts_) total += count;
  return total;
}

void Calls::clear_counts() {
  for (auto& count : counts_) count = 0;
}

void Calls::add_fault(Fault fault) {
  if (fault.nth == 0 || fault.count == 0) return;
  faults_.push_back(fault);
  has_faults_ = true;
}

void Calls::clear_faults() {
  faults_.clear();
  has_faults_ = false;
  fired_ = 0;
  last_fault_ = "";
}

std::optional<CUresult> Calls::inject(Call call) {
  std::optional<CUresult> error;
  for (Fault& fault : faults_) {
    if (fault.call && *fault.call != call) continue;
    if (fault.nth > 1) {
      --fault.nth;
    } else {
      --fault.count;
      error = static_cast<CUresult>(fault.error);
    }
  }
  if (error) {
    ++fired_;
    last_fault_ = call.name();
    std::erase_if(faults_, [](const Fault& fault) { return fault.count == 0; });
    has_faults_ = !faults_.empty();
  }
  return error;
}

}  // namespace sim
