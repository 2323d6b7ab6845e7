find_package(OpenCL QUIET)
if(NOT ANYDMA_OPENCL_INCLUDE OR NOT OpenCL_FOUND)
  anydma_add_missing_test(example_opencl "needs ocl-icd-opencl-dev and pocl-opencl-icd")
  return()
endif()

add_executable(opencl_load_and_count load_and_count.c)
target_link_libraries(opencl_load_and_count PRIVATE anydma::anydma OpenCL::OpenCL)

anydma_add_command_test(example_opencl
  COMMAND sh -c "lines=$(\"$0\" \"$1\") && test \"$lines\" = \"$(wc -l <\"$1\") lines\""
          $<TARGET_FILE:opencl_load_and_count> ${PROJECT_SOURCE_DIR}/LICENSE)
