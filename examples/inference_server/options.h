#pragma once

#include <cstddef>
#include <string>
#include <vector>

// Where the sessions' device memory comes from. ONNX Runtime's own arena is there for comparison: as it is,
// shrinking after each run, and also growing by no more than each request.
enum class Memory { kRepage, kArena, kShrinkingArena, kExactShrinkingArena };

struct ModelFile {
  std::string name;
  std::string path;
};

struct Options {
  std::vector<ModelFile> models;
  std::string host = "127.0.0.1";
  int port = 8080;
  int device = 0;
  int workers = 4;
  int vocabulary = 30522;  // This and the next are BERT's.
  int longest_text = 512;
  std::size_t limit = 0;   // 0: all that is free on the device.
  std::size_t budget = 0;  // 0: none.
  Memory memory = Memory::kRepage;
};

// Exits after --help or an unknown option. Throws std::invalid_argument for a bad value.
Options parse_options(int count, char** words);
