// Makes Repage the CUDA allocator of a C++ program that uses LibTorch. LibTorch has no stable ABI, so the
// code that connects the two ships as source. Link the CMake target repage::torch, which compiles it against
// the program's own LibTorch.
#pragma once

namespace repage {

// Call this before the first CUDA tensor or call, and before other threads use LibTorch. Calling it again
// does nothing. It throws c10::Error if CUDA has already started, or if the environment variable REPAGE_CONF
// has a mistake.
void install_in_torch();

}  // namespace repage
