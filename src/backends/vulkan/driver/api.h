// The Vulkan functions that the backend calls, and small helpers for the C interface.
#pragma once

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

// Only Vulkan-Hpp's table of functions is used. These halve the time that its header takes.
#define VK_NO_PROTOTYPES
#define VULKAN_HPP_DISABLE_ENHANCED_MODE
#define VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL 0
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_EXCEPTIONS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SMART_HANDLE
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VULKAN_HPP_NO_TO_STRING
#include <vulkan/vulkan.hpp>

namespace nybble::vulkan {

using Api = vk::detail::DispatchLoaderDynamic;

// Throws "Vulkan could not <action>: <cause>" if `result` is an error.
void check(VkResult result, std::string_view action);

// Destroys its handle when it goes.
template <class Handle>
class Owned {
 public:
  Owned() = default;
  Owned(Handle handle, std::function<void(Handle)> destroy) : handle_(handle), destroy_(std::move(destroy)) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (destroy_) destroy_(handle_);
  }

  operator Handle() const { return handle_; }

 private:
  Handle handle_{};
  std::function<void(Handle)> destroy_;
};

// Calls list(&count, items) twice, as Vulkan's enumerations need.
template <class Item, class List>
std::vector<Item> enumerate(List list, Item blank = {}) {
  uint32_t count = 0;
  list(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

// Inserts `link` into the chain of structures behind `head`.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

}  // namespace nybble::vulkan
