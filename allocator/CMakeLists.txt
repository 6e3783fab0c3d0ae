file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(repage_core OBJECT ${sources})
target_include_directories(repage_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(repage_core PUBLIC REPAGE_VERSION="${PROJECT_VERSION}")
target_link_libraries(repage_core PUBLIC repage_cuda_headers repage_mimalloc Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(repage_core PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The files are small and their standard headers are not: one unit for each few layers builds five times as fast.
set_target_properties(repage_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  if(source MATCHES "/(engine|features|supply|sharing)/[^/]*$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP engine)
  elseif(source MATCHES "/(api|report)/[^/]*$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP upper)
  else()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP lower)
  endif()
endforeach()

# Clang checks the lock annotations of base/lock.h. The build with AddressSanitizer uses it.
target_compile_options(repage_core PUBLIC $<$<CXX_COMPILER_ID:Clang>:-Werror=thread-safety>)

if(REPAGE_SANITIZE)
  target_compile_definitions(repage_core PUBLIC REPAGE_SANITIZED)
endif()

add_library(repage SHARED $<TARGET_OBJECTS:repage_core>)
add_library(repage::repage ALIAS repage)
target_include_directories(repage INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(repage PRIVATE repage_mimalloc Threads::Threads ${CMAKE_DL_LIBS})
# Allocators, a fork handler and perhaps a thread outlive any dlclose.
target_link_options(repage PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(repage PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A wheel cannot hold symbolic links, so it gets the one name that the loader asks for.
install(PROGRAMS $<TARGET_FILE:repage> DESTINATION repage/native/lib RENAME $<TARGET_SONAME_FILE_NAME:repage>
        COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION repage/native/include COMPONENT python EXCLUDE_FROM_ALL)
