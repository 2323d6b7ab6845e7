add_library(hwloc_tripwire MODULE tripwire.c)
set_target_properties(hwloc_tripwire PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY plugins)

anydma_add_test(topology INTERNAL THREADED SOURCES topology.c machine.c WRAP dlopen
                ENVIRONMENT HWLOC_PLUGINS_PATH=$<TARGET_FILE_DIR:hwloc_tripwire>)
target_compile_definitions(test_topology PRIVATE
                           ONE_GPU_XML="${CMAKE_CURRENT_SOURCE_DIR}/one_gpu.xml")
add_dependencies(test_topology hwloc_tripwire)

anydma_add_test(topology_planning INTERNAL SOURCES planning.c machine.c WRAP syscall)
anydma_add_test(topology_disks INTERNAL SOURCES disks.c machine.c)
