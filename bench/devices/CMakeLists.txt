add_executable(bench_planner planner.c)
target_link_libraries(bench_planner PRIVATE bench_harness)

find_package(Vulkan QUIET)
if(TARGET bench_opencl AND Vulkan_FOUND)
  add_executable(bench_runtimes runtimes.c)
  target_link_libraries(bench_runtimes PRIVATE bench_opencl Vulkan::Vulkan)
endif()
