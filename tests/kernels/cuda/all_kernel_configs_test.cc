// The conformance tests cover only the configurations that the cost model
// selects. These tests cover the other tile shapes, cluster shapes, operand
// orders and split counts.

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "kernels/cuda/gpu_stream.h"
#include "tests/kernels/harness/gemm_testbed.h"

namespace gemmd::cuda {
namespace {

using harness::GemmTestbed;
using harness::GemmTestCase;

std::string FormatConfig(const KernelConfig& config) {
  return absl::StrFormat(
      "tile %d x %d, cluster %d x %d, %s, %d splits, %d stages of %d k-tiles",
      config.tile.m, config.tile.n, config.cluster.m, config.cluster.n,
      config.operand_order == OperandOrder::kSwapAB ? "swapped" : "not swapped",
      config.split_count, config.stage_count, config.k_tiles_per_stage);
}

class AllKernelConfigs : public testing::TestWithParam<Mainloop> {
 protected:
  void SetUp() override {
    const absl::StatusOr<Gpu> gpu = OpenGpu(0, GetParam());
    if (!gpu.ok()) GTEST_SKIP() << gpu.status().message();
    // With few SMs, each persistent block processes many tiles.
    Gpu small_gpu = *gpu;
    small_gpu.spec.sm_count = 12;
    for (int cluster_size = 2; cluster_size <= kMaxClusterSize;
         ++cluster_size) {
      small_gpu.spec.sm_count_by_cluster_size[cluster_size] =
          small_gpu.spec.sm_count / cluster_size * cluster_size;
    }
    backend_ = OpenBackend(0, GetParam()).value();
    // The full GPU's candidates have the small tiles, and small_gpu's the large
    // ones.
    const auto planner = [this, full_spec = gpu->spec,
                          small_gpu](const GemmDescriptor& descriptor) {
      if (descriptor != descriptor_) {
        descriptor_ = descriptor;
        configs_ = ListKernelConfigs(descriptor, full_spec);
        for (const KernelConfig& config :
             ListKernelConfigs(descriptor, small_gpu.spec)) {
          if (!absl::c_linear_search(configs_, config)) {
            configs_.push_back(config);
          }
        }
      }
      return configs_[config_index_ % configs_.size()];
    };
    stream_ = GpuStream::Create(small_gpu, {.planner = planner}).value();
  }

  // Runs every `config_stride`-th configuration. The stride is coprime with the
  // number of values of each configuration parameter.
  void ExpectIdenticalOutputs(const GemmTestCase& test_case,
                              size_t config_stride) {
    SCOPED_TRACE(harness::DescribeTestCase(test_case));
    config_index_ = 0;
    GemmTestbed testbed(*backend_, test_case);
    ASSERT_EQ(testbed.RunGemm(*stream_), absl::OkStatus())
        << FormatConfig(configs_[0]);
    const auto verify_output = [&] {
      return test_case.problem_specs[0].top_k > 0 ? absl::OkStatus()
                                                  : testbed.VerifyOutput();
    };
    ASSERT_EQ(verify_output(), absl::OkStatus()) << FormatConfig(configs_[0]);
    const std::vector<std::byte> expected_bytes = GetOutputBytes(testbed);
    if (configs_.size() < 4 * config_stride) config_stride = 1;
    for (config_index_ = config_stride; config_index_ < configs_.size();
         config_index_ += config_stride) {
      ASSERT_EQ(testbed.RunGemm(*stream_), absl::OkStatus())
          << FormatConfig(configs_[config_index_]);
      ASSERT_TRUE(GetOutputBytes(testbed) == expected_bytes)
          << FormatConfig(configs_[config_index_]) << ": " << verify_output();
    }
  }

 private:
  static std::vector<std::byte> GetOutputBytes(const GemmTestbed& testbed) {
    std::vector<std::byte> bytes;
    for (size_t i = 0; i < testbed.test_case().problem_specs.size(); ++i) {
      for (harness::TestMatrix* output :
           {testbed.GetMatrices(i).d, testbed.GetMatrices(i).indices}) {
        if (output == nullptr) continue;
        bytes.insert(bytes.end(), output->raw_bytes().begin(),
                     output->raw_bytes().end());
      }
    }
    return bytes;
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stream> stream_;
  GemmDescriptor descriptor_;  // The most recent; for top-k, the last chunk's.
  std::vector<KernelConfig> configs_;
  size_t config_index_ = 0;
};

TEST_P(AllKernelConfigs, OutputIsBitwiseIdenticalForEachDType) {
  for (const harness::InputType type : harness::kInputTypes) {
    for (const int split_k : {1, 3}) {
      ExpectIdenticalOutputs(
          {.input_type = type,
           .n = 272,
           .k = 13 * GetTileK(type.dtype) - 16,
           .split_k = split_k,
           .distribution = harness::Distribution::kNormal,
           .problem_specs = {{.m = split_k == 1 ? 136 : 120}}},
          7);
    }
  }
}

TEST_P(AllKernelConfigs, BatchedOutputIsBitwiseIdenticalForEachLayout) {
  for (const Layout a : {Layout::kKMajor, Layout::kMNMajor}) {
    for (const Layout b : {Layout::kKMajor, Layout::kMNMajor}) {
      for (const harness::InputType type :
           {a == b ? harness::kBF16 : harness::kF16, harness::kF64}) {
        const DType bias = type.dtype == DType::kF64 ? type.dtype : DType::kF16;
        ExpectIdenticalOutputs(
            {.input_type = type,
             .n = 264,
             .k = 200,
             .split_k = 2,
             .distribution = harness::Distribution::kNormal,
             .b = {.layout = b},
             .problem_specs = {{.m = 136,
                                .batch_count = 2,
                                .a = {.layout = a},
                                .output_dtype = type.dtype,
                                .alpha = 0.75,
                                .bias = a == b ? std::optional(bias)
                                               : std::nullopt}}},
            7);
      }
    }
  }
}

// Enough tiles for the largest clusters, and for several tiles per block.
TEST_P(AllKernelConfigs, OutputIsBitwiseIdenticalWithManyTiles) {
  for (const Layout b : {Layout::kKMajor, Layout::kMNMajor}) {
    ExpectIdenticalOutputs(
        {.n = 1096,
         .k = 192,
         .distribution = harness::Distribution::kNormal,
         .b = {.layout = b},
         .problem_specs = {{.m = 1000, .output_dtype = DType::kBF16}}},
        11);
  }
}

TEST_P(AllKernelConfigs, GroupedOutputIsBitwiseIdentical) {
  ExpectIdenticalOutputs(
      {.n = 259,
       .k = 200,
       .split_k = 2,
       .distribution = harness::Distribution::kNormal,
       .packing = harness::Packing::kWhole,
       .problem_specs =
           {{.m = 1, .bias = DType::kF32},
            {.m = 270, .first_row = 1, .activation = Activation::kGelu},
            {.m = 9, .weight_id = 1, .beta = 2, .c = DType::kBF16}}},
      7);
}

TEST_P(AllKernelConfigs, TopKOutputIsBitwiseIdentical) {
  ExpectIdenticalOutputs(
      {.n = 4999,
       .k = 72,
       .problem_specs = {{.m = 136, .bias = DType::kF32, .top_k = 9}}},
      3);
  ExpectIdenticalOutputs(
      {.n = 4999,
       .k = 72,
       .problem_specs = {{.m = 1, .top_k = 30},
                         {.m = 99, .first_row = 1, .top_k = 4}}},
      3);
}

INSTANTIATE_TEST_SUITE_P(, AllKernelConfigs,
                         testing::Values(Mainloop::kFastest,
                                         Mainloop::kPortable),
                         [](const testing::TestParamInfo<Mainloop>& mainloop) {
                           return mainloop.param == Mainloop::kFastest
                                      ? "cuda"
                                      : "portable";
                         });

}  // namespace
}  // namespace gemmd::cuda
