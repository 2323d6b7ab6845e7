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

# disksim_add_suite(HOP STANDIN DEVICE SETTING): the calling folder's HOP_standin.c as libHOP.so.0, and
# its HOP.c with the shared tests. The library is in a folder of its own, which other suites do not
# search. SETTING is the variable that turns compatibility mode off.
function(disksim_add_suite hop standin device setting)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(standin_${hop} SHARED ${hop}_standin.c ${here}/disksim.c)
  target_include_directories(standin_${hop} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(standin_${hop} PUBLIC ${standin} PRIVATE Threads::Threads)
  set_target_properties(standin_${hop} PROPERTIES PREFIX lib SUFFIX .so.0 OUTPUT_NAME ${hop}
                        LIBRARY_OUTPUT_DIRECTORY ${STANDIN_DIR}/${hop} C_VISIBILITY_PRESET hidden)

  file(GLOB suite CONFIGURE_DEPENDS ${here}/disk_*.c)
  anydma_add_test(${hop} THREADED SOURCES ${hop}.c application.c ${here}/suite.c ${suite}
                  LIBRARIES standin_${hop} ENVIRONMENT HWLOC_SYNTHETIC=pu:2)
  anydma_add_command_test(contract_${hop} COMMAND $<TARGET_FILE:anydma_cli> selftest ${device}
    ENVIRONMENT LD_LIBRARY_PATH=${STANDIN_DIR}/${hop}:${STANDIN_DIR} ${setting})

  set(broken ${CMAKE_CURRENT_BINARY_DIR}/unusable/${hop})
  file(WRITE ${broken}/lib${hop}.so.0 "not a library")
  anydma_add_command_test(${hop}_broken COMMAND $<TARGET_FILE:anydma_cli> info
                          ENVIRONMENT LD_LIBRARY_PATH=${broken}:${STANDIN_DIR} ${setting})
  set_tests_properties(${hop}_broken PROPERTIES
                       PASS_REGULAR_EXPRESSION "lib${hop}.so.0 does not load")
endfunction()
