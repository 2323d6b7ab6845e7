add_library(bench_harness STATIC harness.c)
target_include_directories(bench_harness PUBLIC .)
target_link_libraries(bench_harness PUBLIC anydma)

file(GLOB benchmarks CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(benchmark ${benchmarks})
  get_filename_component(folder ${benchmark} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
