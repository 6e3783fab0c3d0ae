#pragma once

#include <cuda.h>

#include <array>

#include "allocator/base/channel.h"
#include "repage/framework.h"

namespace repage {

// The secret by which another process asks for an exported block.
using Token = std::array<unsigned char, 16>;

// What a process needs in order to map another's block. For a plain segment that is CUDA's own IPC handle.
// For paged memory it is a socket and a secret: the owner turns its handles into file descriptors only when
// they are asked for.
// The socket is in the abstract namespace, so this needs no pidfd_getfd, but does need one network namespace.
struct Ticket {
  enum class Kind : uint64_t { kPaged = 0x3170676170'6572, kPlain = 0x316e6c7070'6572 };

  Kind kind;
  uint64_t size;
  Token token;
  std::array<char, 32> socket;
  CUipcMemHandle plain;
};

static_assert(sizeof(Ticket) == REPAGE_FW_TICKET_BYTES);

// One message from the owner: the next few handles under the block. None means that there are no more, or
// that the block is gone.
struct HandleBatch {
  std::array<uint64_t, Connection::kMostFiles> sizes{};
  std::vector<File> files;
};

inline constexpr auto kHandleAsFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

}  // namespace repage
