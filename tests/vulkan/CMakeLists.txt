find_package(Vulkan QUIET)
find_program(GLSLANG glslangValidator)
find_library(LAVAPIPE vulkan_lvp)
find_file(VALIDATION_LAYER VkLayer_khronos_validation.json
          PATH_SUFFIXES share/vulkan/explicit_layer.d)
if(NOT ANYDMA_VULKAN_INCLUDE OR NOT Vulkan_FOUND OR NOT GLSLANG OR NOT LAVAPIPE
   OR NOT VALIDATION_LAYER)
  anydma_add_missing_test(vulkan
    "needs libvulkan-dev, mesa-vulkan-drivers, vulkan-validationlayers and glslang-tools")
  return()
endif()

# The loader unloads a driver with its last instance, which is slow and strands lavapipe's globals
# where LeakSanitizer cannot name them. So it is given an empty library that needs lavapipe and stays.
file(CONFIGURE OUTPUT resident.c CONTENT "typedef int nothing;\n")
add_library(resident_lavapipe MODULE ${CMAKE_CURRENT_BINARY_DIR}/resident.c)
target_link_options(resident_lavapipe PRIVATE LINKER:-z,nodelete LINKER:--no-as-needed)
target_link_libraries(resident_lavapipe PRIVATE ${LAVAPIPE})
set(LAVAPIPE_ICD ${CMAKE_CURRENT_BINARY_DIR}/lavapipe.json)
file(GENERATE OUTPUT ${LAVAPIPE_ICD} CONTENT [[{"file_format_version": "1.0.0", "ICD":
  {"library_path": "$<TARGET_FILE:resident_lavapipe>", "api_version": "1.3.0"}}
]])

# Every test sees lavapipe alone, under the validation layer, which stops it at the first error.
# Mesa's device-select layer would look for a display.
anydma_test_environment(VK_ICD_FILENAMES=${LAVAPIPE_ICD} VK_DRIVER_FILES=${LAVAPIPE_ICD}
                        VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                        VK_LAYER_SETTINGS_PATH=${CMAKE_CURRENT_SOURCE_DIR}/vk_layer_settings.txt
                        NODEVICE_SELECT=1 XDG_CACHE_HOME=${SCRATCH_DIR}/cache)

add_custom_command(OUTPUT invert.spv DEPENDS invert.comp
                   COMMAND ${GLSLANG} --quiet -V ${CMAKE_CURRENT_SOURCE_DIR}/invert.comp -o invert.spv)
add_library(vulkan_caller STATIC caller.c shader.c invert.spv)
target_compile_definitions(vulkan_caller PRIVATE SHADER_PATH="${CMAKE_CURRENT_BINARY_DIR}/invert.spv")
add_dependencies(vulkan_caller resident_lavapipe)
target_link_libraries(vulkan_caller PUBLIC test_support Vulkan::Vulkan)

anydma_add_test(vulkan_memory SOURCES memory_test.c LIBRARIES vulkan_caller THREADED)
anydma_add_test(vulkan_semaphores SOURCES semaphores_test.c LIBRARIES vulkan_caller THREADED)
anydma_add_test(vulkan_hardware SOURCES hardware_test.c standin.c standin_device.c ../opencl/sweep.c
                LIBRARIES vulkan_caller INTERNAL THREADED WRAP library_load)

add_executable(exit_with_vulkan ../opencl/exit.c)
target_link_libraries(exit_with_vulkan PRIVATE anydma)
foreach(way late never busy)
  anydma_add_command_test(vulkan_exit_${way} COMMAND $<TARGET_FILE:exit_with_vulkan> vulkan ${way}
                          ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endforeach()
