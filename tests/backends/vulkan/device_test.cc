// Choosing and opening a device, validation, and the pipeline cache.
#include <filesystem>

#include "backends/vulkan/driver/cache_file.h"
#include "backends/vulkan/encoder.h"
#include "backends/vulkan/support.h"
#include "backends/vulkan/vulkan_backend.h"
#include "base/files.h"
#include "support/system.h"

namespace nybble::vulkan {
namespace {

namespace fs = std::filesystem;

class CacheFolder : public testing::Test {
 protected:
  static void run_on_a_fresh_device() {
    Case test;
    test.output(apply(test.graph, Opcode::Neg, {test.input(DType::F32, {9})}));
    EXPECT_TRUE(test.matches({backend_with("baseline", [](Capabilities&) {})}));
  }

  TemporaryFolder folder_;
};

TEST(Device, ListsVariantsAndRejectsOthers) {
  const DeviceInfo info = list_vulkan_devices().at(0);
  EXPECT_EQ(info.variants.at(0), "baseline");
  EXPECT_TRUE(fails_with(ErrorKind::InvalidArgument, "no Vulkan variant 'turbo'; choose from baseline",
                         [] { backend_for("turbo"); }));
  EXPECT_TRUE(fails_with(ErrorKind::InvalidArgument, "there is no Vulkan device 99",
                         [] { make_vulkan_backend({.device = 99}); }));
  const Variable variant("NYBBLE_VULKAN_VARIANT", "baseline");
  EXPECT_EQ(make_vulkan_backend({})->device().variant, "baseline");
  EXPECT_EQ(make_vulkan_backend({.device = 0, .variant = info.variants.back()})->device().variant,
            info.variants.back());
}

TEST(Device, PrefersDiscreteThenIntegratedThenSoftware) {
  std::vector<Adapter> adapters;
  for (auto type : {VK_PHYSICAL_DEVICE_TYPE_CPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                    VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU}) {
    adapters.insert(
        adapters.begin() + std::ssize(adapters) / 2,
        {.properties = {.deviceType = type}, .info = {.variants = {"baseline"}, .variant = "baseline"}});
    EXPECT_EQ(choose_adapter(adapters, {}).properties.deviceType, type);
  }
}

TEST(Device, ProfilesFollowTheFamily) {
  constexpr uint32_t kIntel = 0x8086;
  EXPECT_FALSE(profile_of({kIntel, "Intel(R) Iris(R) Xe Graphics (TGL GT2)", 8}).has_matrix_units);
  EXPECT_TRUE(profile_of({kIntel, "Intel(R) Arc(TM) 140V GPU", 16}).has_matrix_units);
  EXPECT_TRUE(profile_of({kIntel, "Intel(R) HD Graphics 4600 (HSW GT2)", 8}).needs_baseline);
  EXPECT_EQ(profile_of({0x1234, "unheard of", 32}).registers, DeviceProfile().registers);
}

TEST(Device, NoDriverIsAOneLineError) {
  const Variable drivers("VK_LOADER_DRIVERS_DISABLE", "*");
  EXPECT_TRUE(fails_with(ErrorKind::Device, "no Vulkan driver was found", list_vulkan_devices));
}

TEST(Validation, MissingLayersAreAnError) {
  const Variable layers("VK_LAYER_PATH", "/nonexistent");
  EXPECT_TRUE(
      fails_with(ErrorKind::Device, "validation layers are missing", [] { const Instance instance(true); }));
}

TEST(Validation, CatchesAMissingBarrier) {
  if (!validation_requested()) GTEST_SKIP() << "NYBBLE_VULKAN_VALIDATION is not set";
  auto instance = std::make_unique<Instance>(true);
  Adapter adapter = choose_adapter(find_adapters(*instance), {.variant = "baseline"});
  const auto owner = std::make_shared<Device>(std::move(instance), std::move(adapter));
  const Device& device = *owner;
  const Range a = device.allocator().allocate(Memory::Device, 4096);
  const Range b = device.allocator().allocate(Memory::Device, 4096);
  auto there_and_back = [&](uint32_t written) {
    run_now(device, [&](Encoder& encoder) {
      for (const auto& buffers : {std::vector{a, b}, std::vector{b, a}}) {
        encoder.dispatch({{Shader::Transpose, kPlainThreads}, 1, {1, 32, 32, 0, 0, 32}, buffers, written});
      }
    });
  };
  there_and_back(1);
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "hazard", [&] { there_and_back(0); }));
}

TEST_F(CacheFolder, DamagedAndForeignFilesReadAsEmpty) {
  const fs::path path = folder_ / "below" / "cache";
  EXPECT_EQ(read_cache_file(path, "driver"), "");
  write_cache_file(path, "driver", "pipelines");
  EXPECT_EQ(read_cache_file(path, "driver"), "pipelines");
  EXPECT_EQ(read_cache_file(path, "others"), "");
  const std::string whole(MappedFile(path).bytes());
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] ^= 1;
    for (const std::string& contents : {damaged, whole.substr(0, i)}) {
      write_file(path, contents);
      EXPECT_EQ(read_cache_file(path, "driver"), "");
    }
  }
}

TEST_F(CacheFolder, ACorruptCacheIsReplaced) {
  const Variable cache("NYBBLE_CACHE_DIR", folder_.path().string());
  run_on_a_fresh_device();
  const fs::path path = fs::directory_iterator(folder_ / "vulkan")->path();
  run_on_a_fresh_device();
  write_file(path, std::string(1000, 'x'));
  run_on_a_fresh_device();
  EXPECT_TRUE(MappedFile(path).bytes().starts_with("nybble pipeline cache 1 "));
}

TEST_F(CacheFolder, AnUnwritableCacheIsIgnored) {
  write_file(folder_ / "vulkan", "a file where the folder should be");
  const Variable cache("NYBBLE_CACHE_DIR", folder_.path().string());
  run_on_a_fresh_device();
}

}  // namespace
}  // namespace nybble::vulkan
