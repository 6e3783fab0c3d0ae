# A project of its own, built against the installed package: copy this folder to start from it.
cmake_minimum_required(VERSION 3.22)
project(inference_server LANGUAGES CXX)

find_package(repage 0.1 CONFIG REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

# Name the folders of ONNX Runtime and CUDA in CMAKE_PREFIX_PATH. The server has no kernels of its own, so it
# does not ask for a whole toolkit, and NVIDIA's wheels will do.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY NAMES libonnxruntime.so.1 onnxruntime REQUIRED)
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h REQUIRED PATHS /usr/local/cuda PATH_SUFFIXES include)
find_library(CUDA_RUNTIME_LIBRARY NAMES libcudart.so.13 cudart NAMES_PER_DIR REQUIRED
  PATHS /usr/local/cuda PATH_SUFFIXES lib64)

add_library(engine STATIC engine.cpp model.cpp)
target_compile_features(engine PUBLIC cxx_std_20)
target_include_directories(engine INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(engine SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
target_link_libraries(engine PUBLIC repage::repage Threads::Threads
  PRIVATE ${ONNXRUNTIME_LIBRARY} ${CUDA_RUNTIME_LIBRARY})

add_executable(inference_server main.cpp options.cpp routes.cpp)
target_link_libraries(inference_server PRIVATE engine nlohmann_json::nlohmann_json PkgConfig::httplib)
