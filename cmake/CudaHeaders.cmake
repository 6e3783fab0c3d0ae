# repage_cuda_headers: the CUDA headers alone. Nothing here links CUDA or needs nvcc.
# They come from NVIDIA's wheels when a site-packages folder is in CMAKE_PREFIX_PATH, as it is under pip, or else
# from a toolkit. REPAGE_CUDA_MAJOR is their version.
find_program(REPAGE_NVCC nvcc) # It only shows where a toolkit is, as after `module load cuda`.
set(toolkits ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH)
if(REPAGE_NVCC)
  file(REAL_PATH "${REPAGE_NVCC}" nvcc)
  cmake_path(GET nvcc PARENT_PATH bin)
  list(APPEND toolkits "${bin}/..")
endif()
set(in_toolkit include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include) # The second is conda's layout.

find_path(REPAGE_CUDA_INCLUDE_DIR cuda.h
  HINTS ${toolkits} PATHS /usr/local/cuda PATH_SUFFIXES nvidia/cu13/include ${in_toolkit})
# CUDA 12's wheel comes last, since the simulator cannot be built with it.
find_path(REPAGE_CUDA_INCLUDE_DIR cuda.h PATH_SUFFIXES nvidia/cuda_runtime/include)
if(NOT EXISTS "${REPAGE_CUDA_INCLUDE_DIR}/cuda.h")
  message(FATAL_ERROR "cuda.h was not found. Set CUDA_HOME, or pass -DREPAGE_CUDA_INCLUDE_DIR=<its folder>.")
endif()
file(STRINGS "${REPAGE_CUDA_INCLUDE_DIR}/cuda.h" version REGEX "^#define +CUDA_VERSION +[0-9]+")
string(REGEX MATCH "[0-9]+" version "${version}")
math(EXPR REPAGE_CUDA_MAJOR "${version} / 1000")

# The runtime's headers include crt/, which the wheels that come with torch lack. On the host it only defines a few
# macros, so that of any CUDA version will do. Triton comes with torch too, and has a copy.
find_path(REPAGE_CUDA_CRT_DIR crt/host_defines.h PATHS "${REPAGE_CUDA_INCLUDE_DIR}" NO_DEFAULT_PATH)
find_path(REPAGE_CUDA_CRT_DIR crt/host_defines.h
  HINTS ${toolkits} PATHS /usr/local/cuda PATH_SUFFIXES nvidia/cu13/include ${in_toolkit})
find_path(REPAGE_CUDA_CRT_DIR crt/host_defines.h PATH_SUFFIXES triton/backends/nvidia/include)

add_library(repage_cuda_headers INTERFACE)
target_include_directories(repage_cuda_headers SYSTEM INTERFACE "${REPAGE_CUDA_INCLUDE_DIR}")
if(REPAGE_CUDA_CRT_DIR) # The core needs only cuda.h.
  target_include_directories(repage_cuda_headers SYSTEM INTERFACE "${REPAGE_CUDA_CRT_DIR}")
endif()
