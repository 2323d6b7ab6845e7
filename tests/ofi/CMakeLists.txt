if(NOT ANYDMA_LIBFABRIC_INCLUDE)
  anydma_add_missing_test(ofi "libfabric's headers are not installed")
  return()
endif()
include_directories(SYSTEM ${ANYDMA_LIBFABRIC_INCLUDE})

# It has a folder of its own, since most tests want the real library.
file(GLOB standin_sources CONFIGURE_DEPENDS standin/*.c)
add_library(libfabric_standin SHARED ${standin_sources})
set_target_properties(libfabric_standin PROPERTIES OUTPUT_NAME fabric SOVERSION 1
                                                   LIBRARY_OUTPUT_DIRECTORY ${STANDIN_DIR}/libfabric)
target_include_directories(libfabric_standin PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(libfabric_standin PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/standin/symbols.map)
set(on_standin LD_LIBRARY_PATH=${STANDIN_DIR}:${STANDIN_DIR}/libfabric ANYDMA_TEST_RDMA=10.9.0.1)

# scripts/fetch-libfabric puts conda-forge's build here.
set(newest ${PROJECT_SOURCE_DIR}/build/libfabric/lib)

anydma_add_test(ofi_version_1 INTERNAL SOURCES version_1.c)
foreach(suite parties guest)
  anydma_add_test(ofi_${suite} INTERNAL THREADED SOURCES ${suite}.c pair.c)
  add_dependencies(test_ofi_${suite} libfabric_standin)
endforeach()
# Not THREADED: the other process orders the accesses to an export, which ThreadSanitizer cannot see.
anydma_add_test(ofi_peers SOURCES peers.c exporter.c)
target_link_options(test_ofi_peers PRIVATE LINKER:--export-dynamic-symbol=ibv_reg_mr_iova2)
anydma_add_command_test(ofi_grants COMMAND $<TARGET_FILE:test_peer_grants> ofi-tcp)

set(peers_subset "every_kind*")
foreach(suite parties guest peers)
  if(EXISTS ${newest}/libfabric.so.1)
    anydma_add_command_test(ofi_${suite}_newest
                            COMMAND $<TARGET_FILE:test_ofi_${suite}> ${${suite}_subset}
                            ENVIRONMENT LD_LIBRARY_PATH=${STANDIN_DIR}:${newest})
  endif()
endforeach()
if(NOT EXISTS ${newest}/libfabric.so.1)
  anydma_add_missing_test(ofi_newest "conda-forge's libfabric takes micromamba to install")
endif()
foreach(provider verbs efa cxi)
  anydma_add_command_test(ofi_parties_${provider} THREADED COMMAND $<TARGET_FILE:test_ofi_parties>
                          ENVIRONMENT ${on_standin} STANDIN_OFI=${provider})
endforeach()
anydma_add_command_test(ofi_guest_verbs THREADED COMMAND $<TARGET_FILE:test_ofi_guest>
                        ENVIRONMENT ${on_standin} STANDIN_OFI=verbs)

anydma_add_test(ofi_rdma INTERNAL THREADED SOURCES rdma.c pair.c ../topology/machine.c
                ENVIRONMENT ${on_standin})
anydma_add_test(ofi_links INTERNAL THREADED SOURCES links.c ../peers/pair.c ../topology/machine.c
                WRAP clock_gettime ENVIRONMENT ${on_standin})
add_dependencies(test_ofi_rdma libfabric_standin)
add_dependencies(test_ofi_links libfabric_standin)

find_library(ANYDMA_ZE_LOADER ze_loader)
if(ANYDMA_ZE_INCLUDE AND ANYDMA_ZE_LOADER)
  anydma_add_test(ofi_level_zero INTERNAL THREADED SOURCES level_zero.c pair.c ../topology/machine.c
                  LIBRARIES ze_caller ENVIRONMENT ${on_standin})
  target_include_directories(test_ofi_level_zero SYSTEM PRIVATE ${ANYDMA_ZE_INCLUDE})
  add_dependencies(test_ofi_level_zero libfabric_standin ze_standin_gpu ze_standin_npu)
endif()
