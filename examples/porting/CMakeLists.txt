# The stand-ins that it links and runs on are defined by a later folder.
function(porting_example_add)
  if(NOT TARGET standin_cufile)
    anydma_add_missing_test(example_porting "cuda.h or cufile.h is missing")
    return()
  endif()
  set(here ${PROJECT_SOURCE_DIR}/examples/porting)
  add_executable(porting_load_and_save ${here}/load_and_save.c)
  target_link_libraries(porting_load_and_save PRIVATE anydma::anydma standin_cuda)
  anydma_add_command_test(example_porting
    COMMAND sh ${here}/check $<TARGET_FILE:porting_load_and_save>
    ENVIRONMENT LD_LIBRARY_PATH=${STANDIN_DIR}/cufile:${STANDIN_DIR}
                CUFILE_ENV_PATH_JSON=${STANDIN_DIR}/cufile/cufile.json)
endfunction()

cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}/tests CALL porting_example_add)
