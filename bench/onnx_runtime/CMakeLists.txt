# Built by scripts/serve, against the installed package, together with the example server whose engine it drives.
cmake_minimum_required(VERSION 3.22)
project(serving_benchmark LANGUAGES CXX)

add_subdirectory(../../examples/inference_server server)

find_library(SIMULATOR_LIBRARY libcuda.so.1 REQUIRED)
add_executable(replay_requests replay_requests.cpp)
target_include_directories(replay_requests PRIVATE ../.. ../../simulator/include)
target_link_libraries(replay_requests PRIVATE engine ${SIMULATOR_LIBRARY})
