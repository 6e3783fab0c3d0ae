// replay simulated|gpu [ADAPTER]: replays traces on Repage's adapter, or else on the allocator that PyTorch's
// settings choose. Each line of input, "CAPACITY WHOLE_SIZE DETAILED LAG PATH", gets one line of JSON. The
// first two are the bytes left to the allocator and those of the whole card, which a GPU ignores.
//
// No allocator can be reset, so each run has a process of its own. Forking it from here, where CUDA is never
// started, saves loading torch's libraries hundreds of times. The parts are headers, so that torch's own are
// read once.
#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <memory>

#include "real_card.h"
#include "run.h"
#include "simulated_card.h"
#include "start_torch.h"

namespace repage::bench {
namespace {

struct Setup {
  bool simulated = false;
  void* adapter = nullptr;
};

void install(void* adapter) {
  const auto install = reinterpret_cast<int (*)()>(dlsym(adapter, "repage_adapter_install"));
  const auto error = reinterpret_cast<const char* (*)()>(dlsym(adapter, "repage_adapter_error"));
  TORCH_CHECK(install() == 0, error());
}

std::unique_ptr<Card> make_card(const Setup& setup, const RunOptions& options) {
  if (setup.simulated)
    return std::make_unique<SimulatedCard>(options.capacity, options.whole_size, options.lag > 0);
  if (setup.adapter != nullptr) return std::make_unique<RealCardUnderRepage>(options.capacity);
  return std::make_unique<RealCardUnderTorch>(options.capacity);
}

[[noreturn]] void run_and_exit(const Setup& setup, const RunOptions& options) {
  try {
    const auto card = make_card(setup, options);
    if (setup.adapter != nullptr) install(setup.adapter);
    start_torch(*c10::cuda::CUDACachingAllocator::get());
    Run run(options, *card);
    run.play();
    std::cout << run.json() << std::endl;
    _exit(0);
  } catch (const c10::Error& error) {
    std::cerr << error.what_without_backtrace() << std::endl;
  } catch (const std::exception& error) {
    std::cerr << error.what() << std::endl;
  }
  _exit(1);
}

int serve(const Setup& setup) {
  RunOptions options;
  while (std::cin >> options.capacity >> options.whole_size >> options.detailed >> options.lag &&
         std::cin.ignore() && std::getline(std::cin, options.path)) {
    const pid_t child = fork();
    if (child == 0) run_and_exit(setup, options);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
      std::perror("fork");
      return 1;
    }
    if (WIFSIGNALED(status)) std::cerr << strsignal(WTERMSIG(status)) << '\n';
    if (status != 0) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace repage::bench

int main(int count, char** arguments) {
  if (count < 2) {
    std::cerr << "This program is run by `repage bench`.\n";
    return 2;
  }
  repage::bench::Setup setup{.simulated = std::strcmp(arguments[1], "simulated") == 0};
  if (count > 2) {
    setup.adapter = dlopen(arguments[2], RTLD_NOW);
    if (setup.adapter == nullptr) {
      std::cerr << dlerror() << '\n';
      return 1;
    }
  }
  return repage::bench::serve(setup);
}
