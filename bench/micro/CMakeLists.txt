# The microbenchmarks of docs/reference/benchmarks.md (option REPAGE_BENCHMARKS). After scripts/setup:
#
#   cmake -B build -DCMAKE_PREFIX_PATH="$(echo $PWD/.venv/lib/python3*/site-packages)"   # finds torch
#   cmake --build build --target repage_micro repage_micro_torch
#   export LD_LIBRARY_PATH=build/simulator LD_PRELOAD=libcuda.so.1                       # not on a GPU
#   build/bench/micro/repage_micro         # through the C interface
#   build/bench/micro/repage_micro_torch   # through CUDAAllocator, beside PyTorch's two modes
#
# `per_operation` is the time of one call. For the stalls, run each case by itself, as root, under `chrt -r 1`
# and with --benchmark_filter=hit_during/sleep (or nothing, wake, trim, shortage).
find_package(benchmark REQUIRED)

add_library(repage_micro_main STATIC main.cpp)
target_include_directories(repage_micro_main PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(repage_micro_main PUBLIC benchmark::benchmark repage_cuda_headers)

add_executable(repage_micro c_interface.cpp misses.cpp stalls.cpp)
set_target_properties(repage_micro PROPERTIES UNITY_BUILD ON)
target_link_libraries(repage_micro PRIVATE repage_micro_main repage ${CMAKE_DL_LIBS})

if(BUILD_TESTING)
  add_test(NAME micro.runs_and_sums_up COMMAND repage_micro --benchmark_min_time=0.001
    "--benchmark_filter=-(metadata|live_blocks).*/10{5,6}/|hit_during/(nothing|sleep|trim|shortage)|miss.*(buffers|streams)")
  set_tests_properties(micro.runs_and_sums_up PROPERTIES
    ENVIRONMENT "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:repage_sim>"
    PASS_REGULAR_EXPRESSION "at worst [0-9.]+ times.*Host metadata per live block.* [0-9]+ bytes")
endif()

# The peers' programs are built only when asked for by name. With site-packages in CMAKE_PREFIX_PATH, these
# find torch and the CUDA runtime that it came with.
find_library(REPAGE_CUDART NAMES libcudart.so.13 cudart
  PATH_SUFFIXES nvidia/cu13/lib HINTS ${REPAGE_CUDA_INCLUDE_DIR}/../lib64)
find_path(REPAGE_TORCH_DIR lib/libc10_cuda.so PATH_SUFFIXES torch)
if(REPAGE_CUDART AND REPAGE_TORCH_DIR)
  # A shared library at -O2, as on a user's machine.
  add_library(repage_micro_adapter SHARED EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/torch_plugin/adapter.cpp)
  target_compile_options(repage_micro_adapter PRIVATE -O2)
  target_include_directories(repage_micro_adapter SYSTEM PUBLIC ${REPAGE_TORCH_DIR}/include)
  target_link_libraries(repage_micro_adapter PUBLIC repage repage_cuda_headers ${REPAGE_CUDART}
    ${REPAGE_TORCH_DIR}/lib/libc10_cuda.so ${REPAGE_TORCH_DIR}/lib/libc10.so)
  set_target_properties(repage_micro_adapter PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  add_executable(repage_micro_torch EXCLUDE_FROM_ALL torch.cpp)
  target_link_libraries(repage_micro_torch PRIVATE repage_micro_main repage_micro_adapter)
endif()

# pip install --target DIR 'librmm-cu13==25.10.*', then -DREPAGE_RMM_DIR=DIR. Later versions keep the pool
# inside librmm.so, which cannot run on the simulated device.
set(REPAGE_RMM_DIR "" CACHE PATH "Where pip put librmm-cu13 25.10, for repage_micro_rmm")
if(REPAGE_CUDART AND REPAGE_RMM_DIR)
  add_executable(repage_micro_rmm EXCLUDE_FROM_ALL rmm.cpp)
  target_compile_definitions(repage_micro_rmm PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  target_include_directories(repage_micro_rmm SYSTEM BEFORE PRIVATE ${REPAGE_RMM_DIR}/librmm/include
    ${REPAGE_RMM_DIR}/librmm/include/rapids ${REPAGE_RMM_DIR}/rapids_logger/include)
  target_link_libraries(repage_micro_rmm PRIVATE repage_micro_main ${REPAGE_CUDART}
    ${REPAGE_RMM_DIR}/librmm/lib64/librmm.so ${REPAGE_RMM_DIR}/rapids_logger/lib64/librapids_logger.so)
endif()
