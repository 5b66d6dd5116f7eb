// Startup on a GPU whose memory is mostly allocated by another process.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/backend.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;

class LowGpuMemoryTest : public testing::Test {
 protected:
  void SetUp() override {
    auto backend = cuda::OpenBackend(0);
    if (absl::IsNotFound(backend.status())) GTEST_SKIP() << backend.status();
    backend_ = std::move(backend).value();
  }

  // Allocates until at most `free_bytes` remain. The daemon's CUDA context must
  // also fit in them.
  void ReduceFreeMemory(int64_t free_bytes) {
    const int64_t excess_bytes =
        cuda::OpenBackend(0).value()->info().free_bytes - free_bytes;
    if (excess_bytes <= 0) return;
    allocations_.push_back(
        backend_->AllocateMemory(MemorySpace::kDevice, excess_bytes).value());
  }

  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> allocations_;
};

// Starts a daemon with default sizes, and returns the serialized results of
// calls that use its workspaces for packing, split-K and top-k.
std::vector<std::string> ComputeResults() {
  const auto daemon = StartDaemon(
      {"--device=auto", "--memory-bytes=0", "--weight-cache-bytes=0"});
  EXPECT_EQ(daemon->device(), "cuda:0");
  StubClient client(*daemon);
  std::vector<std::string> results;
  for (const DType dtype : {DType::kBF16, DType::kF32, DType::kF64}) {
    EXPECT_TRUE(IsOk(
        client.PutWeight("w", MakeRandomTensor({dtype, {4096, 1024}}, 1))));
    // The 64 partial sums of this result exceed a reduced workspace.
    v1::MatmulRequest split_k_request =
        MakeMatmulRequest(MakeRandomTensor({dtype, {384, 4096}}, 2), "w");
    v1::MatmulRequest top_k_request = split_k_request;
    split_k_request.set_split_k(64);
    top_k_request.set_top_k(10);
    for (const v1::MatmulRequest& request :
         {split_k_request, top_k_request,
          MakeMatmulRequest(MakeRandomTensor({dtype, {3, 100'001}}, 3),
                            MakeRandomTensor({dtype, {100'001, 5}}, 4))}) {
      const auto response = client.Matmul(request);
      EXPECT_TRUE(IsOk(response));
      if (response.ok()) results.push_back(response->d().SerializeAsString());
    }
  }
  EXPECT_EQ(daemon->Stop(), 0);
  return results;
}

TEST_F(LowGpuMemoryTest, DefaultSizesStartAndGiveBitwiseIdenticalResults) {
  const std::vector<std::string> expected = ComputeResults();
  for (const int64_t free_gib : {10, 5, 2}) {
    SCOPED_TRACE(absl::StrCat(free_gib, " GiB free"));
    ReduceFreeMemory(free_gib * kGiB);
    EXPECT_TRUE(ComputeResults() == expected);
  }
}

TEST_F(LowGpuMemoryTest, ExplicitSizeThatDoesNotFitIsReported) {
  ReduceFreeMemory(2 * kGiB);
  EXPECT_THAT(
      Daemon::Start({"--device=auto", "--memory-bytes=2GiB"})
          .status()
          .ToString(),
      AllOf(HasSubstr("exit status 1"), HasSubstr("2048 MiB for staging")));
}

TEST_F(LowGpuMemoryTest, AutoDoesNotFallBackToCpuWhenGpuIsFull) {
  ReduceFreeMemory(64 * kMiB);
  EXPECT_THAT(Daemon::Start({"--device=auto"}).status().ToString(),
              AllOf(HasSubstr("exit status 1"), HasSubstr("--device cpu")));
}

}  // namespace
}  // namespace gemmd::e2e
