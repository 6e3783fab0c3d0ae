// Prints the native stack of a thread that a signal is about to kill. stacks.py compiles and loads it.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>

namespace {

constexpr int kMostFrames = 48;
constexpr unsigned kSecondsToPrint = 5;

std::array<struct sigaction, NSIG> earlier_handlers;

// The library's name has no path, so that a report keeps it when paths are taken out.
void print_frame(void* frame) {
  Dl_info found{};
  if (dladdr(frame, &found) == 0 || found.dli_fname == nullptr) {
    dprintf(STDERR_FILENO, "  %p\n", frame);
    return;
  }
  const char* slash = std::strrchr(found.dli_fname, '/');
  dprintf(STDERR_FILENO, "  %s+%#tx %s\n", slash != nullptr ? slash + 1 : found.dli_fname,
          static_cast<char*>(frame) - static_cast<char*>(found.dli_fbase),
          found.dli_sname != nullptr ? found.dli_sname : "");
}

void print_and_pass_on(int signal) {
  // The thread may have been stopped with a lock that printing needs. The alarm then ends the process.
  sigaction(SIGALRM, &earlier_handlers[SIGALRM], nullptr);
  alarm(kSecondsToPrint);
  std::array<void*, kMostFrames> frames{};
  const int count = backtrace(frames.data(), kMostFrames);
  dprintf(STDERR_FILENO, "Native stack (most recent call first):\n");
  for (int frame = 2; frame < count; ++frame) print_frame(frames[frame]);  // Less the handler's own two.
  sigaction(signal, &earlier_handlers[signal], nullptr);
  raise(signal);
}

}  // namespace

extern "C" void repage_print_native_stack_on(int signal) {
  void* frame = nullptr;
  backtrace(&frame, 1);  // The first call loads the unwinder, which a handler must not do.
  struct sigaction handler {};
  handler.sa_handler = print_and_pass_on;
  handler.sa_flags = SA_ONSTACK | SA_NODEFER;
  sigaction(signal, &handler, &earlier_handlers[signal]);
}
