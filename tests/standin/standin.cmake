# What the CUDA and HIP suites share.
include_guard(GLOBAL)

# gpusim_add_standin(TARGET FILE FOLDER): the calling folder's standin.c, as FOLDER/FILE.
function(gpusim_add_standin target file folder)
  file(GLOB sim CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sim_*.c)
  add_library(${target} SHARED standin.c ${sim})
  target_include_directories(${target} PUBLIC .. PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # The vendors' handles and pointers are written through void **.
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET hidden)
endfunction()

# gpusim_add_suite(NAME STANDIN): the shared tests and the calling folder's own, on that stand-in.
function(gpusim_add_suite name standin)
  file(GLOB suite CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suite*.c)
  # The tests open hundreds of contexts, and each would scan the real PCI bus.
  anydma_add_test(${name} THREADED SOURCES application.c vendor.c ${suite} LIBRARIES ${standin}
                  ENVIRONMENT HWLOC_SYNTHETIC=pu:2)
endfunction()

# gpusim_add_unusable(NAME RUNTIME FOLDER TEXT): with the libraries in FOLDER, RUNTIME says TEXT.
function(gpusim_add_unusable name runtime folder text)
  if(NOT TARGET unusable_runtime)
    add_executable(unusable_runtime ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/unusable.c)
    target_link_libraries(unusable_runtime PRIVATE test_support anydma)
  endif()
  anydma_add_command_test(${name} COMMAND $<TARGET_FILE:unusable_runtime> ${runtime} "${text}"
                          ENVIRONMENT LD_LIBRARY_PATH=${folder})
endfunction()
