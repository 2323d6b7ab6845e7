# On 32-bit targets a VkBuffer does not fit in anydma_native_t's pointers.
if(CMAKE_SIZEOF_VOID_P EQUAL 8)
  anydma_add_backend(HEADER vulkan/vulkan_core.h)
endif()
