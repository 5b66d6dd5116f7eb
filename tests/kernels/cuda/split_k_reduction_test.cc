#include "kernels/cuda/reduction/split_k_reduction.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/gpu_stream.h"
#include "kernels/cuda/runtime/cuda_api.h"

namespace gemmd::cuda {
namespace {

// Launches only the reduction kernel, with D directly after the partial sums.
void ExpectSumsInIndexOrder(Extent size, int partition_count, int vector_size) {
  const int64_t element_count = size.area();
  std::vector<float> partials((partition_count + 1) * element_count);
  std::mt19937 random(partition_count);
  std::normal_distribution<float> normal;
  std::generate(partials.begin(), partials.end(),
                [&] { return normal(random); });
  const int64_t bytes = std::ssize(partials) * 4;
  const Buffer buffer = AllocateBuffer(MemorySpace::kDevice, bytes).value();
  ASSERT_EQ(cudaMemcpy(buffer.get(), partials.data(), bytes, cudaMemcpyDefault),
            cudaSuccess);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  float* d =
      reinterpret_cast<float*>(buffer.get()) + partition_count * element_count;

  ReductionParams params = {
      buffer.get(), partition_count, size.m, size.n,
      EpilogueParams{.epilogue = {.d = {d, size.n}, .alpha = 0.5}}};
  LaunchQueue queue = LaunchQueue::Create({}).value();
  ASSERT_EQ(queue.LaunchKernel(
                {GetReductionKernel(DType::kF32, vector_size),
                 CeilDiv(element_count / vector_size, kReductionThreadCount),
                 kReductionThreadCount},
                params),
            absl::OkStatus());
  ASSERT_EQ(queue.Synchronize().status(), absl::OkStatus());

  std::vector<float> output(element_count);
  ASSERT_EQ(cudaMemcpy(output.data(), d, element_count * 4, cudaMemcpyDefault),
            cudaSuccess);
  for (int64_t i = 0; i < element_count; ++i) {
    float sum = 0;
    for (int p = 0; p < partition_count; ++p) {
      sum += partials[p * element_count + i];
    }
    ASSERT_EQ(output[i], sum / 2) << "element " << i << " of " << element_count
                                  << ", " << partition_count << " partitions";
  }
}

// The first sizes are those of CUTLASS's test, and 33 partitions exceed a
// thread's load batch. The large sizes include ones that end within a warp and
// within a cache line.
TEST(SplitKReduction, AddsPartitionsInIndexOrder) {
  if (const auto gpu = OpenGpu(0, Mainloop::kFastest); !gpu.ok()) {
    GTEST_SKIP() << gpu.status().message();
  }
  for (const Extent size :
       {Extent{8, 8}, {136, 72}, {248, 232}, {244, 232}, {249, 232}}) {
    for (const int partition_count : {1, 3, 4, 5, 11, 33}) {
      ExpectSumsInIndexOrder(size, partition_count, 1);
      ExpectSumsInIndexOrder(size, partition_count, kReductionVectorSize);
    }
  }
}

}  // namespace
}  // namespace gemmd::cuda
