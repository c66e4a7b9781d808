// Device tensors and futures through the C++ wrapper, and an application's own Vulkan device.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#define VK_NO_PROTOTYPES
#include "api/models.h"
#include "base/shared_library.h"
#include "nybble/nybble.hpp"
#include "nybble/vulkan.h"

namespace {

using Floats = std::vector<float>;
const Floats kValues = {1, -2, 3, -4, 5, -6};
const Floats kNegated = {-1, 2, -3, 4, -5, 6};
const std::vector<int64_t> kShape = {2, 3};

nybble::Session negation(const char* backend, const nybble_vulkan_device* device = nullptr) {
  nybble::SessionOptions options;
  options.backend = backend;
  options.vulkan_device = device;
  const std::string model = model_from_case("x = f32[2,3]; y = Neg(x)");
  return nybble::Session::from_memory(model.data(), model.size(), options);
}

nybble::RunOptions on_device() {
  nybble::RunOptions options;
  options.on_device = true;
  return options;
}

template <class Call>
testing::AssertionResult throws(nybble_status status, const char* words, const Call& call) {
  try {
    call();
  } catch (const nybble::Error& error) {
    if (error.status() == status && std::strstr(error.what(), words) != nullptr)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << error.status() << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

class Api : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Backends, Api, testing::Values("cpu", "vulkan"));

TEST_P(Api, TensorsStayOnTheDeviceFromSessionToSession) {
  const nybble::Session first = negation(GetParam()), second = negation(GetParam());
  first.prepare({{"x", kShape}});
  const nybble::DeviceTensor x = first.to_device(kValues.data(), kShape);
  const nybble::Outputs y = first.run({{"x", x.tensor()}}, on_device());
  EXPECT_EQ(y[0].tensor().device.type, x.tensor().device.type);
  EXPECT_EQ(nybble::to_vector<float>(y[0].tensor()), kNegated);
  const nybble::DeviceTensor z(second.get(), nybble::dtype_of<float>(), kShape);
  second.run_into({{"x", y[0].tensor()}}, {{"y", z.tensor()}});
  EXPECT_EQ(nybble::to_vector<float>(z.tensor()), kValues);
  EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "overlaps",
                     [&] { second.run_into({{"x", z.tensor()}}, {{"y", z.tensor()}}); }));
  EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "cannot copy", [&] { nybble::to_vector<double>(z.tensor()); }));
  EXPECT_STREQ(first.metadata().description, "");
}

TEST_P(Api, AFutureCopiesItsInputsAndReportsOnce) {
  const nybble::Session session = negation(GetParam());
  std::promise<void> done;
  nybble::RunOptions options;
  options.done = [](void* promise) { static_cast<std::promise<void>*>(promise)->set_value(); };
  options.done_context = &done;
  Floats x = kValues;
  nybble::Future future = session.run_async({{"x", x.data(), kShape}}, options);
  x.assign(x.size(), 0);
  done.get_future().wait();
  EXPECT_TRUE(future.ready());
  EXPECT_EQ(nybble::to_vector<float>(future.get()[0].tensor()), kNegated);
  EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "already", [&] { future.get(); }));
  EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "must be float32[2,3]",
                     [&] { session.run_async({{"x", x.data(), {6}}}).get(); }));
}

TEST(Futures, DestroyingTheSessionCancelsThem) {
  auto session = std::make_unique<nybble::Session>(negation("cpu"));
  // The first run holds the thread until the session is going.
  std::atomic<bool> is_going = false;
  nybble::RunOptions slow;
  slow.done = [](void* flag) {
    static_cast<std::atomic<bool>*>(flag)->wait(false);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  };
  slow.done_context = &is_going;
  const nybble::Future first = session->run_async({{"x", kValues.data(), kShape}}, slow);
  nybble::Future second = session->run_async({{"x", kValues.data(), kShape}});
  is_going = true;
  is_going.notify_all();
  session.reset();
  EXPECT_TRUE(throws(NYBBLE_CANCELLED, "session was destroyed", [&] { second.get(); }));
}

TEST(DeviceTensors, WrongOnesAreRefused) {
  const nybble::Session cpu = negation("cpu"), vulkan = negation("vulkan");
  auto x = std::make_unique<nybble::DeviceTensor>(vulkan.to_device(kValues.data(), kShape));
  nybble_tensor tensor = x->tensor();
  tensor.shape = kShape.data();
  EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "the session is on the host",
                     [&] { cpu.run_async({{"x", tensor}}).get(); }));
  for (const auto& [offset, words] :
       {std::pair{4, "no multiple of 256"}, {256, "its buffer has 256"}, {0, "destroyed"}}) {
    tensor.byte_offset = offset;
    if (offset == 0) x.reset();
    EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, words, [&] { vulkan.run({{"x", tensor}}); }));
  }
}

#define VULKAN(name) reinterpret_cast<PFN_##name>(options.get_instance_proc_addr(options.instance, #name))

TEST(OwnDevice, RunsOnTheApplicationsBuffer) {
  void* entry = nybble::find_library_symbol(nybble::vulkan_loader_names()[0], "vkGetInstanceProcAddr");
  if (entry == nullptr)
    entry = nybble::find_library_symbol(std::getenv("NYBBLE_VULKAN_LOADER"), "vkGetInstanceProcAddr");
  nybble_vulkan_options options{sizeof options, reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry)};
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo instance{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                      .pApplicationInfo = &application};
  ASSERT_EQ(VULKAN(vkCreateInstance)(&instance, nullptr, &options.instance), VK_SUCCESS);
  uint32_t count = 1;
  VULKAN(vkEnumeratePhysicalDevices)(options.instance, &count, &options.physical_device);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
  const VkPhysicalDeviceVulkan13Features features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
      .subgroupSizeControl = VK_TRUE,
      .computeFullSubgroups = VK_TRUE};
  const VkDeviceCreateInfo created{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = &features,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue};
  ASSERT_EQ(VULKAN(vkCreateDevice)(options.physical_device, &created, nullptr, &options.device), VK_SUCCESS);
  VULKAN(vkGetDeviceQueue)(options.device, 0, 0, &options.queue);
  options.created_with = &created;
  int submissions = 0;
  options.context = &submissions;
  options.lock_queue = [](void* counter) { ++*static_cast<int*>(counter); };
  options.unlock_queue = [](void*) {};

  constexpr VkDeviceSize kBytes = 1024;
  const VkBufferCreateInfo description{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                       .size = kBytes,
                                       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                                VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                                VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer handle{};
  VULKAN(vkCreateBuffer)(options.device, &description, nullptr, &handle);
  VkPhysicalDeviceMemoryProperties memories;
  VULKAN(vkGetPhysicalDeviceMemoryProperties)(options.physical_device, &memories);
  VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, 64 * kBytes};
  while ((memories.memoryTypes[allocation.memoryTypeIndex].propertyFlags &
          VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) == 0)
    ++allocation.memoryTypeIndex;
  VkDeviceMemory memory{};
  VULKAN(vkAllocateMemory)(options.device, &allocation, nullptr, &memory);
  VULKAN(vkBindBufferMemory)(options.device, handle, memory, 0);
  float* mapped = nullptr;
  VULKAN(vkMapMemory)(options.device, memory, 0, kBytes, 0, reinterpret_cast<void**>(&mapped));
  Floats expected(kBytes / sizeof(float), 7);
  std::copy(kValues.begin(), kValues.end(), expected.begin());
  std::copy(expected.begin(), expected.end(), mapped);
  {
    const auto device =
        nybble::detail::own(nybble_vulkan_device_destroy, nybble_vulkan_device_create, &options);
    const auto buffer =
        nybble::detail::own(nybble_buffer_destroy, nybble_vulkan_buffer_import, device.get(), handle, kBytes);
    EXPECT_EQ(nybble_vulkan_buffer_handle(buffer.get()), handle);
    const nybble_tensor x = nybble_buffer_tensor(buffer.get(), nybble::dtype_of<float>(), 2, kShape.data());
    nybble_tensor y = x;
    y.byte_offset = 512;
    const nybble::Session session = negation(nullptr, device.get());
    EXPECT_EQ(session.device().variant_count, 2U) << "only the features that are on may be used";
    session.run_into({{"x", x}}, {{"y", y}});
    EXPECT_EQ(submissions, 1);
    std::copy(kNegated.begin(), kNegated.end(), expected.begin() + 128);
    std::copy_n(mapped + 134, 2, expected.begin() + 134);  // Its padding.
    EXPECT_EQ(Floats(mapped, mapped + expected.size()), expected);
    EXPECT_TRUE(throws(NYBBLE_INVALID_ARGUMENT, "on the application's Vulkan device",
                       [&] { negation("vulkan").run({{"x", x}}); }));
  }
  VULKAN(vkDestroyBuffer)(options.device, handle, nullptr);
  VULKAN(vkFreeMemory)(options.device, memory, nullptr);
  VULKAN(vkDestroyDevice)(options.device, nullptr);
  VULKAN(vkDestroyInstance)(options.instance, nullptr);
}

}  // namespace
