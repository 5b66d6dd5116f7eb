// Tests GPT-2 weights with 128 concurrent callers. GEMMD_TEST_GPT2 is the path
// of model.safetensors of openai-community/gpt2, or of any file that contains
// its block h.0.

#include <algorithm>
#include <barrier>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "common/formats/tensor_file.h"
#include "common/rpc/messages.h"
#include "common/tensor/convert.h"
#include "kernels/epilogue.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

struct Layer {
  std::string name;
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  std::vector<double> weight;  // [k, n], rounded to bf16.
  std::vector<double> bias;
};

// Stores the tensor `name` of the checkpoint at `path` as a bf16 weight, and
// returns the rounded values.
std::vector<double> PutAsBf16(StubClient& client, const std::string& path,
                              const std::string& name) {
  const std::vector<StoredTensor> tensors = ListTensors(path).value();
  const auto stored_tensor =
      std::find_if(tensors.begin(), tensors.end(),
                   [&](const auto& tensor) { return tensor.name == name; });
  const LoadedTensor loaded_tensor =
      LoadTensor(tensors.at(stored_tensor - tensors.begin())).value();
  const TensorSpec spec = {DType::kBF16, stored_tensor->spec.dims};
  v1::Tensor tensor;
  WriteSpec(spec, tensor);
  tensor.mutable_data()->resize(GetByteCount(spec));
  ConvertTensor(loaded_tensor.view, spec.dtype, tensor.mutable_data()->data());
  EXPECT_TRUE(IsOk(client.PutWeight(name, tensor)));
  return GetTensorValues(tensor);
}

// Runs `layer` on the last k elements of `input`, compares the output with a
// float64 reference, and returns it.
std::vector<double> RunAndVerifyLayer(StubClient& client, const Layer& layer,
                                      const std::vector<double>& input) {
  const int64_t n = std::ssize(layer.bias);
  const int64_t k = std::ssize(layer.weight) / n;
  const v1::Tensor a =
      MakeTensor({DType::kBF16, {k}}, {input.end() - k, input.end()});
  v1::MatmulRequest request = MakeMatmulRequest(a, layer.name + ".weight");
  request.mutable_bias()->mutable_weight()->set_name(layer.name + ".bias");
  request.set_activation(layer.activation);
  request.set_out_dtype(v1::DTYPE_F32);
  std::vector<double> output =
      GetTensorValues(client.Matmul(request).value().d());

  const std::vector<double> x = GetTensorValues(a);
  std::vector<double> expected = layer.bias;
  std::vector<double> magnitudes(n, 1);
  for (int64_t i = 0; i < k; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      expected[j] += x[i] * layer.weight[i * n + j];
      magnitudes[j] += std::abs(x[i] * layer.weight[i * n + j]);
    }
  }
  const Activation activation = layer.activation == v1::ACTIVATION_GELU_TANH
                                    ? Activation::kGeluTanh
                                    : Activation::kNone;
  int mismatch_count = 0;
  for (int64_t j = 0; j < n; ++j) {
    // The k rounding errors of f32 are independent, so their sum grows as
    // sqrt(k).
    const double error_bound = 0x1p-23 * std::sqrt(k) * magnitudes[j];
    mismatch_count +=
        !(std::abs(output.at(j) - ApplyActivation(activation, expected[j])) <=
          error_bound);
  }
  EXPECT_EQ(mismatch_count, 0) << layer.name;
  return output;
}

TEST(Gpt2, BlockMatchesFloat64ReferenceWith128ConcurrentCallers) {
  const char* path = std::getenv("GEMMD_TEST_GPT2");
  if (path == nullptr) GTEST_SKIP() << "GEMMD_TEST_GPT2 is not set";
  const auto daemon = StartDaemon();
  StubClient client(*daemon);
  // A single token attends only to itself, so the attention output is V, the
  // last third of c_attn's output.
  std::vector<Layer> layers = {{"h.0.attn.c_attn"},
                               {"h.0.attn.c_proj"},
                               {"h.0.mlp.c_fc", v1::ACTIVATION_GELU_TANH},
                               {"h.0.mlp.c_proj"}};
  for (Layer& layer : layers) {
    layer.weight = PutAsBf16(client, path, layer.name + ".weight");
    layer.bias = PutAsBf16(client, path, layer.name + ".bias");
  }

  std::barrier layer_barrier(128);
  RunInParallel(128, [&](int thread_index) {
    std::vector<double> x =
        GetTensorValues(MakeRandomTensor({DType::kBF16, {768}}, thread_index));
    for (const Layer& layer : layers) {
      layer_barrier.arrive_and_wait();
      x = RunAndVerifyLayer(client, layer, x);
    }
  });

  const double mean_batch_size = daemon->GetMetric("gemmd_batch_size_sum") /
                                 daemon->GetMetric("gemmd_batch_size_count");
  std::cout << "mean batch size on " << daemon->device() << ": "
            << mean_batch_size << "\n";
  EXPECT_GT(mean_batch_size, 1);
  for (const char* stage : {R"(stage="gemm")", R"(stage="reduce")"}) {
    EXPECT_GT(daemon->GetMetric("gemmd_kernel_duration_seconds_count", stage),
              0)
        << stage;
  }
}

}  // namespace
}  // namespace gemmd::e2e
