foreach(name load_file gather)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE anydma)
  anydma_add_command_test(example_${name} COMMAND $<TARGET_FILE:${name}>
                          ${PROJECT_SOURCE_DIR}/LICENSE emu:0)
endforeach()
