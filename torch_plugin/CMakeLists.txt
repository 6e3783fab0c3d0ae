# The adapter is compiled against the user's own torch, so the Python package carries its sources.
install(DIRECTORY ./ DESTINATION repage/native/adapter COMPONENT python EXCLUDE_FROM_ALL
  FILES_MATCHING PATTERN *.h PATTERN *.cpp)
install(FILES ${PROJECT_SOURCE_DIR}/include/repage/torch.hpp
  DESTINATION repage/native/include/repage COMPONENT python EXCLUDE_FROM_ALL)

# This target is not built by default. It gives clang-tidy and editors the adapter's compile command.
find_path(REPAGE_TORCH_INCLUDE_DIR c10/cuda/CUDACachingAllocator.h PATH_SUFFIXES torch/include)
if(PROJECT_IS_TOP_LEVEL AND REPAGE_TORCH_INCLUDE_DIR)
  add_library(repage_adapter OBJECT EXCLUDE_FROM_ALL adapter.cpp paging.cpp)
  target_include_directories(repage_adapter PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(repage_adapter SYSTEM PRIVATE ${REPAGE_TORCH_INCLUDE_DIR})
  target_link_libraries(repage_adapter PRIVATE repage_cuda_headers)
endif()
