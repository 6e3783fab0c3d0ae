# The simulated device: one libcuda.so.1 that holds the driver, the runtime and the controls.
# core/ models the device, driver/ checks calls and applies them to it, runtime/ forwards to driver/.
file(GLOB core CONFIGURE_DEPENDS core/*.cpp)
file(GLOB driver CONFIGURE_DEPENDS driver/*.cpp)
file(GLOB runtime CONFIGURE_DEPENDS runtime/*.cpp)

add_library(repage_sim SHARED ${core} ${driver} ${runtime})
target_include_directories(repage_sim PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(repage_sim PUBLIC repage_cuda_headers PRIVATE Threads::Threads)
# It is never unloaded, as threads keep state in it, and its calls to itself cannot be interposed.
target_link_options(repage_sim PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
target_compile_options(repage_sim PRIVATE $<$<CONFIG:Release>:-O2>)
# Parsing the CUDA and standard headers once, not thirty times, makes the build four times quicker.
set_target_properties(repage_sim PROPERTIES OUTPUT_NAME cuda UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(repage_sim_nvml SHARED nvml.cpp)
target_link_libraries(repage_sim_nvml PRIVATE repage_sim)
set_target_properties(repage_sim_nvml PROPERTIES OUTPUT_NAME nvidia-ml INSTALL_RPATH "$ORIGIN")

add_library(repage_sim_cudnn SHARED cudnn.cpp)
target_link_options(repage_sim_cudnn PRIVATE -Wl,--no-as-needed)
target_link_libraries(repage_sim_cudnn PRIVATE repage_sim)
set_target_properties(repage_sim_cudnn PROPERTIES OUTPUT_NAME cudnn SUFFIX ".so.9" INSTALL_RPATH "$ORIGIN")

# The files carry their full names, since a wheel can hold no links.
set_target_properties(repage_sim repage_sim_nvml PROPERTIES
  SUFFIX ".so.1" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

install(TARGETS repage_sim repage_sim_nvml repage_sim_cudnn
  LIBRARY DESTINATION repage/native/simulator COMPONENT python EXCLUDE_FROM_ALL)
