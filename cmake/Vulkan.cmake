# The Vulkan backend. It needs only headers: the loader is opened at run time.
include(${CMAKE_CURRENT_LIST_DIR}/Shaders.cmake)
find_path(NYBBLE_VULKAN_INCLUDE vulkan/vulkan_core.h REQUIRED)
find_path(NYBBLE_VMA_INCLUDE vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)

nybble_layer(vulkan backends/vulkan nybble_ir nybble_vulkan_shaders)
target_include_directories(nybble_vulkan SYSTEM PUBLIC ${NYBBLE_VULKAN_INCLUDE} ${NYBBLE_VMA_INCLUDE})
