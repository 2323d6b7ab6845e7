anydma_add_test(disk_p2p_probe SOURCES test_probe.c)

# A program that links this has the stand-in's liburing calls in place of the real ones.
pkg_check_modules(STANDIN_URING REQUIRED IMPORTED_TARGET liburing)
add_library(uring_standin OBJECT kernel.c)
target_include_directories(uring_standin PUBLIC ..)
target_link_libraries(uring_standin PUBLIC PkgConfig::STANDIN_URING Threads::Threads
                                           ${CMAKE_DL_LIBS})

foreach(name routes refusals check lifetime)
  anydma_add_test(disk_p2p_${name} THREADED SOURCES test_${name}.c scene.c LIBRARIES uring_standin)
endforeach()
anydma_add_test(disk_p2p_dmabuf INTERNAL SOURCES test_dmabuf.c scene.c ../dmabuf/standin.c
                LIBRARIES uring_standin WRAP fstatfs64 lseek64 open64 mmap64 munmap ioctl)

find_library(ANYDMA_ZE_LOADER ze_loader)
if(NOT ANYDMA_ZE_INCLUDE OR NOT ANYDMA_ZE_LOADER)
  anydma_add_missing_test(disk_p2p_ze "libze-dev is not installed")
  return()
endif()
anydma_add_test(disk_p2p_ze THREADED SOURCES test_ze.c scene.c LIBRARIES uring_standin ze_caller)
target_include_directories(test_disk_p2p_ze SYSTEM PRIVATE ${ANYDMA_ZE_INCLUDE})
add_dependencies(test_disk_p2p_ze ze_standin_gpu ze_standin_npu)

# The command, as it would run on a kernel that has dma-buf I/O.
find_package(Python3 3.9 COMPONENTS Interpreter)
if(TARGET anydma_cli AND Python3_FOUND)
  add_executable(anydma_on_standin $<TARGET_OBJECTS:anydma_cli>)
  pkg_check_modules(CLI_LIBRARIES REQUIRED IMPORTED_TARGET jansson libxxhash)
  target_link_libraries(anydma_on_standin PRIVATE uring_standin anydma PkgConfig::CLI_LIBRARIES)
  anydma_add_command_test(disk_p2p_cli
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_cli.py
    ENVIRONMENT ANYDMA_TEST_CLI=$<TARGET_FILE:anydma_on_standin> ANYDMA_TEST_WITHOUT_TMPFILE=
                PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli)
endif()
