option(REPAGE_MIMALLOC "Keep host metadata in a private mimalloc heap where mimalloc is installed" ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(repage_core OBJECT ${sources})
target_include_directories(repage_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(repage_core PUBLIC REPAGE_VERSION="${PROJECT_VERSION}")
target_link_libraries(repage_core PUBLIC repage_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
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

# Sanitizers cannot see into mimalloc.
if(REPAGE_MIMALLOC AND NOT REPAGE_SANITIZE)
  find_library(REPAGE_MIMALLOC_LIBRARY libmimalloc.so)
endif()
if(REPAGE_MIMALLOC AND NOT REPAGE_SANITIZE AND REPAGE_MIMALLOC_LIBRARY)
  # The versioned name, which a machine without the development package has too.
  file(GLOB versioned ${REPAGE_MIMALLOC_LIBRARY}.?)
  list(APPEND versioned ${REPAGE_MIMALLOC_LIBRARY})
  list(GET versioned 0 mimalloc)
  message(STATUS "Repage: host metadata uses mimalloc (${mimalloc})")
  target_compile_definitions(repage_core PRIVATE REPAGE_MIMALLOC_LIBRARY="${mimalloc}")
else()
  message(STATUS "Repage: building without mimalloc; host metadata uses the standard pool resource")
endif()

add_library(repage SHARED $<TARGET_OBJECTS:repage_core>)
add_library(repage::repage ALIAS repage)
target_include_directories(repage INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(repage PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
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
