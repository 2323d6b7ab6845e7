# A sanitized library cannot be linked by an ordinary build, and that is what this test makes.
if(NOT ANYDMA_SANITIZE)
  anydma_add_command_test(package COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/test_package.sh
                          ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_C_COMPILER})
endif()
