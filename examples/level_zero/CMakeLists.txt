find_library(ANYDMA_ZE_LOADER ze_loader)
if(NOT ANYDMA_ZE_INCLUDE OR NOT ANYDMA_ZE_LOADER)
  anydma_add_missing_test(example_level_zero "libze-dev is not installed")
  return()
endif()

add_executable(level_zero_load_file load_file.c)
target_include_directories(level_zero_load_file SYSTEM PRIVATE ${ANYDMA_ZE_INCLUDE})
target_link_libraries(level_zero_load_file PRIVATE anydma::anydma ${ANYDMA_ZE_LOADER})

anydma_add_command_test(example_level_zero
                        COMMAND $<TARGET_FILE:level_zero_load_file> ${PROJECT_SOURCE_DIR}/LICENSE)
file(SIZE ${PROJECT_SOURCE_DIR}/LICENSE size)
set_tests_properties(example_level_zero PROPERTIES
                     PASS_REGULAR_EXPRESSION "^loaded ${size} bytes by [a-z-]+ device-upload\n$")
