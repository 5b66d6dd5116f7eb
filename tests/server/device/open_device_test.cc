#include "server/device/open_device.h"

#include "gmock/gmock.h"

namespace gemmd {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

absl::StatusOr<std::unique_ptr<Backend>> SelectDeviceWithGpuError(
    absl::string_view name, const absl::Status& error) {
  return SelectDevice(
      name,
      [&](int) -> absl::StatusOr<std::unique_ptr<Backend>> { return error; });
}

TEST(SelectDevice, OnlyAutoFallsBackToCpuWhenGpuIsAbsent) {
  const absl::Status error = absl::NotFoundError("no driver");
  EXPECT_EQ(SelectDeviceWithGpuError("auto", error).value()->info().id, "cpu");
  EXPECT_THAT(SelectDeviceWithGpuError("cuda:0", error).status().ToString(),
              HasSubstr("--device cuda:0: no driver"));
}

TEST(SelectDevice, AutoReportsUnusableGpuAndNamesCpuFlag) {
  for (const absl::Status& error :
       {absl::FailedPreconditionError("the driver is too old"),
        absl::ResourceExhaustedError("out of memory"),
        absl::UnavailableError("the GPU is in exclusive mode")}) {
    EXPECT_THAT(SelectDeviceWithGpuError("auto", error).status().ToString(),
                AllOf(HasSubstr(std::string(error.message())),
                      HasSubstr("--device cpu")));
    EXPECT_TRUE(SelectDeviceWithGpuError("cpu", error).ok());
  }
}

}  // namespace
}  // namespace gemmd
