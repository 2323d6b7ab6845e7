add_executable(bench_cuda bench_cuda.c)
target_link_libraries(bench_cuda PRIVATE bench_harness ${CMAKE_DL_LIBS})
