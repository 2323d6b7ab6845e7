find_library(ANYDMA_ZE_LOADER ze_loader)
if(NOT ANYDMA_ZE_INCLUDE OR NOT ANYDMA_ZE_LOADER)
  anydma_add_missing_test(ze "libze-dev is not installed")
  return()
endif()
set(ANYDMA_ZE_OTHER_LOADER "" CACHE PATH
    "A folder with another libze_loader.so.1, through which the Level Zero tests run again")

include_directories(SYSTEM ${ANYDMA_ZE_INCLUDE})

# Two drivers, as on a machine with a GPU and an NPU. The loader then hands out its own handles.
file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c)
foreach(kind gpu npu)
  add_library(ze_standin_${kind} MODULE ${driver_sources})
  set_target_properties(ze_standin_${kind} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STANDIN_DIR}
                                                      C_VISIBILITY_PRESET hidden)
  target_compile_definitions(ze_standin_${kind} PRIVATE STANDIN_NPU=$<STREQUAL:${kind},npu>)
  target_link_libraries(ze_standin_${kind} PRIVATE Threads::Threads)
  target_link_options(ze_standin_${kind} PRIVATE LINKER:-z,nodelete)
endforeach()
anydma_test_environment(ZE_ENABLE_ALT_DRIVERS=libze_standin_gpu.so,libze_standin_npu.so
                        ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1)

add_library(ze_caller STATIC caller.c)
target_link_libraries(ze_caller PUBLIC test_support ${ANYDMA_ZE_LOADER} ${CMAKE_DL_LIBS})

set(suites devices copies wrap sharing events failures)
foreach(suite ${suites})
  anydma_add_test(ze_${suite} SOURCES ${suite}_test.c THREADED LIBRARIES ze_caller)
endforeach()
anydma_add_test(ze_process SOURCES process_test.c INTERNAL WRAP dlopen)

foreach(suite ${suites} process)
  add_dependencies(test_ze_${suite} ze_standin_gpu ze_standin_npu)
  if(ANYDMA_ZE_OTHER_LOADER)
    anydma_add_command_test(ze_${suite}_other_loader COMMAND $<TARGET_FILE:test_ze_${suite}>
                            ENVIRONMENT LD_LIBRARY_PATH=${STANDIN_DIR}:${ANYDMA_ZE_OTHER_LOADER})
  endif()
endforeach()
