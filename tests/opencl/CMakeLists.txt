find_package(OpenCL QUIET)
find_file(POCL_ICD pocl.icd PATHS /etc/OpenCL/vendors)
if(NOT ANYDMA_OPENCL_INCLUDE OR NOT OpenCL_FOUND OR NOT POCL_ICD)
  anydma_add_missing_test(opencl "needs ocl-icd-opencl-dev and pocl-opencl-icd")
  return()
endif()

# Every test sees two PoCL devices, and no other OpenCL driver.
file(COPY ${POCL_ICD} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/vendors)
anydma_test_environment(OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/vendors/
                        "POCL_DEVICES=pthread pthread" POCL_CACHE_DIR=${SCRATCH_DIR}/pocl)

add_library(opencl_caller STATIC caller.c)
target_link_libraries(opencl_caller PUBLIC test_support OpenCL::OpenCL)

anydma_add_test(opencl_memory SOURCES memory_test.c LIBRARIES opencl_caller THREADED)
anydma_add_test(opencl_events SOURCES events_test.c LIBRARIES opencl_caller THREADED)
anydma_add_test(opencl_hardware SOURCES hardware_test.c standin.c sweep.c LIBRARIES opencl_caller
                INTERNAL THREADED WRAP library_load)

add_executable(exit_with_opencl exit.c)
target_link_libraries(exit_with_opencl PRIVATE anydma)
foreach(way late never busy)
  anydma_add_command_test(opencl_exit_${way} COMMAND $<TARGET_FILE:exit_with_opencl> opencl ${way}
                          ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endforeach()
