# Gives the targets anydma::anydma and anydma::anydma_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/anydma-targets.cmake)
