set(REPAGE_BUILT_SIMULATOR "" CACHE FILEPATH "The libcuda.so.1 of another build, so that this one need not make it")
add_library(simulated_card INTERFACE)
target_include_directories(simulated_card INTERFACE ${PROJECT_SOURCE_DIR}/simulator/include)
target_link_libraries(simulated_card INTERFACE
  $<IF:$<BOOL:${REPAGE_BUILT_SIMULATOR}>,${REPAGE_BUILT_SIMULATOR},repage_sim>)

foreach(name races soak)
  add_executable(repage_${name} ${name}.cpp support/card.cpp)
  target_link_libraries(repage_${name} PRIVATE repage_core simulated_card)
  target_compile_options(repage_${name} PRIVATE -O1)
  set_target_properties(repage_${name} PROPERTIES UNITY_BUILD ON)
endforeach()
add_test(NAME races COMMAND repage_races)
if(REPAGE_SANITIZE)
  add_test(NAME soak COMMAND repage_soak 100000)
else()
  add_test(NAME soak COMMAND repage_soak 1000000)
endif()

# Those two cover what threads share.
if(REPAGE_SANITIZE STREQUAL "thread")
  return()
endif()

add_library(allocator_model STATIC support/card.cpp support/ledger.cpp support/model_blocks.cpp
            support/model_checks.cpp support/model_pools.cpp support/walk.cpp)
target_link_libraries(allocator_model PUBLIC repage_core simulated_card)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(allocator_test main.cpp support/sabotage.cpp ${tests})
target_link_libraries(allocator_test PRIVATE repage_core allocator_model GTest::gtest)
# The sanitizers are for the allocator, and these are slow to compile.
set_target_properties(allocator_model allocator_test PROPERTIES
  COMPILE_OPTIONS "-Wall;-Wextra;-O0;-g0" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
foreach(has NOTHING CURRENT_ALLOCATOR)
  add_library(torch_with_${has} SHARED support/torch_without_hooks.cpp)
  target_compile_definitions(torch_with_${has} PRIVATE HAS_${has})
  set_target_properties(torch_with_${has} PROPERTIES OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY ${has})
  target_compile_definitions(allocator_test PRIVATE TORCH_WITH_${has}="$<TARGET_FILE:torch_with_${has}>")
  add_dependencies(allocator_test torch_with_${has})
endforeach()
add_test(NAME allocator COMMAND allocator_test --gtest_brief=1)

if(NOT REPAGE_SANITIZE)
  add_executable(host_program host_program.cpp)
  target_link_libraries(host_program PRIVATE repage ${CMAKE_DL_LIBS})
  add_dependencies(host_program repage_sim)
  add_test(NAME host_program COMMAND host_program $<TARGET_FILE:repage_sim>)
  set_tests_properties(host_program PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT MIMALLOC_VERBOSE=1 FAIL_REGULAR_EXPRESSION "mimalloc: ")
endif()
