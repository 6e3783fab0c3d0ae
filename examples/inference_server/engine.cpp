#include "engine.h"

#include <algorithm>
#include <utility>

// With slack:0%, Repage moves idle pages before it takes new ones, and so leaves the card to its neighbours.
Engine::Engine(const Options& options) : allocator_(options.device, "slack:0%"), gate_(options.workers) {
  if (options.limit) allocator_.configure("limit:" + std::to_string(options.limit));
  // Repage calls this before a request fails. Other models' sleep is no help to one that is over its budget.
  allocator_.on_shortage(
      [this](const repage::Shortage& shortage) { return !shortage.over_budget && put_one_to_sleep(); });
  for (const ModelFile& file : options.models) {
    try {
      auto model = std::make_unique<Model>(file, allocator_, options);
      models_.push_back(std::move(model));
    } catch (const std::exception& error) {
      failures_[file.name] = error.what();
    }
  }
}

Vectors Engine::encode(Model& model, const Texts& texts) {
  try {
    const Gate::Pass beside_others(gate_, 1);
    return model.encode(texts);
  } catch (const DoesNotFit&) {
    ++retries_;
  }
  const Gate::Pass alone(gate_, gate_.places());
  return model.encode(texts);
}

// Takes the model that has been idle for longest.
bool Engine::put_one_to_sleep() {
  std::multimap<std::chrono::steady_clock::time_point, Model*> by_last_use;
  for (const auto& model : models_) by_last_use.emplace(model->last_used(), model.get());
  for (const auto& [time, model] : by_last_use) {
    if (model->try_to_sleep()) return true;
  }
  return false;
}
