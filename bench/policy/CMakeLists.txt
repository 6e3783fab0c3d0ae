# Linked with the allocator's own objects, so that it can change the tuning and watch the driver calls.
add_executable(repage_replay replay.cpp)
target_link_libraries(repage_replay PRIVATE repage_core repage_sim)
