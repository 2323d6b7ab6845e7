pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

file(GLOB sources CONFIGURE_DEPENDS *.c selftest/*.c)
add_executable(anydma_cli ${sources})
target_include_directories(anydma_cli PRIVATE .)
target_link_libraries(anydma_cli PRIVATE anydma PkgConfig::JANSSON PkgConfig::XXHASH
                                         Threads::Threads)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(anydma_cli PROPERTIES OUTPUT_NAME anydma
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                            INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS anydma_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
