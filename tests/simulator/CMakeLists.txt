add_executable(simulator_test
  memory_test.cpp host_pages_test.cpp order_test.cpp capture_test.cpp identity_test.cpp green_test.cpp
  process_test.cpp products_test.cpp time_test.cpp)
target_include_directories(simulator_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(simulator_test PRIVATE repage_sim GTest::gtest_main Threads::Threads)
target_compile_options(simulator_test PRIVATE -O0)
set_target_properties(simulator_test PROPERTIES UNITY_BUILD ON)
add_test(NAME simulator COMMAND simulator_test)
