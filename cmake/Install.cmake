# What a plain `cmake --install` gives a C or C++ program: the library, the headers, a CMake package and a
# pkg-config file. Every path in them is relative, so the installed tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/repage)
set(adapter_dir ${CMAKE_INSTALL_DATADIR}/repage/adapter)
cmake_path(ABSOLUTE_PATH adapter_dir BASE_DIRECTORY $<INSTALL_PREFIX> OUTPUT_VARIABLE installed_adapter_dir)

# LibTorch has no stable ABI, so the adapter is compiled into the user's program, which links LibTorch itself.
add_library(repage_torch INTERFACE)
add_library(repage::torch ALIAS repage_torch)
set_target_properties(repage_torch PROPERTIES EXPORT_NAME torch)
target_sources(repage_torch INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/torch_plugin/adapter.cpp>
  $<INSTALL_INTERFACE:${installed_adapter_dir}/adapter.cpp>)
target_compile_features(repage_torch INTERFACE cxx_std_20)
target_link_libraries(repage_torch INTERFACE repage ${CMAKE_DL_LIBS})

install(TARGETS repage repage_torch EXPORT repage
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/repage TYPE INCLUDE COMPONENT development)
install(DIRECTORY torch_plugin/ DESTINATION ${adapter_dir} COMPONENT development
  FILES_MATCHING PATTERN *.h PATTERN *.cpp)

install(EXPORT repage NAMESPACE repage:: FILE repage-targets.cmake DESTINATION ${package_dir}
  COMPONENT development)
write_basic_package_version_file(repage-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/repage-config.cmake ${PROJECT_BINARY_DIR}/repage-config-version.cmake
  DESTINATION ${package_dir} COMPONENT development)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/repage.pc.in repage.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/repage.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT development)
