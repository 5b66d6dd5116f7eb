#include <string>

#include "gmock/gmock.h"
#include "kernels/cuda/backend.h"

namespace gemmd::cuda {
namespace {

TEST(OpenBackend, ReturnsNotFoundInBuildWithoutCuda) {
  const absl::Status status = OpenBackend(0).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kNotFound);
  EXPECT_THAT(std::string(status.message()),
              testing::HasSubstr("built without CUDA"));
}

}  // namespace
}  // namespace gemmd::cuda
