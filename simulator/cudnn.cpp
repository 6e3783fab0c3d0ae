// libcudnn.so.9, for a program that opens cuDNN by name, as ONNX Runtime does. dlsym on this library goes on
// to the simulated driver, which it links, and finds the routines of runtime/dnn.cpp there.
#include <cstddef>

extern "C" __attribute__((visibility("default"))) size_t cudnnGetVersion() { return 91900; }
