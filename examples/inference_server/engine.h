// The allocator and the models that share it. It knows nothing of HTTP.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <repage/repage.hpp>
#include <string>
#include <vector>

#include "gate.h"
#include "model.h"
#include "options.h"

// Every method is thread safe.
class Engine {
 public:
  // Loads the models. One that fails is left out, and listed in failures().
  explicit Engine(const Options& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const repage::Allocator& allocator() const { return allocator_; }
  const std::vector<std::unique_ptr<Model>>& models() const { return models_; }
  // Why each of the other models could not be loaded, by name.
  const std::map<std::string, std::string>& failures() const { return failures_; }

  // Waits for its turn, then runs Model::encode. It throws DoesNotFit only if the request does not fit even
  // with the device to itself and every other model asleep.
  Vectors encode(Model& model, const Texts& texts);

  // How many requests did not fit beside others, and were run again alone.
  std::uint64_t retries() const { return retries_; }

 private:
  bool put_one_to_sleep();

  repage::Allocator allocator_;
  std::vector<std::unique_ptr<Model>> models_;
  std::map<std::string, std::string> failures_;
  Gate gate_;
  std::atomic<std::uint64_t> retries_ = 0;
};
