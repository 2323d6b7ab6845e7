# These need the virtual machine, so ./run runs them, not ctest.
foreach(name storage memory)
  add_executable(vm_${name} ${name}.c)
  target_link_libraries(vm_${name} PRIVATE test_support anydma)
endforeach()
