// Daemons and operands for the client's tests.

#ifndef GEMMD_TESTS_CLIENT_CLIENT_FIXTURE_H_
#define GEMMD_TESTS_CLIENT_CLIENT_FIXTURE_H_

#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/client.h"
#include "common/tensor/convert.h"
#include "gtest/gtest.h"
#include "tests/support/daemon.h"
#include "tests/support/temporary_directory.h"

namespace gemmd::client {

// Dot products of these values round, so the accumulation order is observable.
inline Tensor MakeRandomTensor(const Dims& dims, int seed) {
  std::vector<float> values(GetElementCount(dims));
  std::minstd_rand generator(seed);
  for (float& x : values) {
    x = std::uniform_real_distribution(-1.F, 1.F)(generator);
  }
  return ConvertTensor({{DType::kF32, dims}, values.data()}, DType::kBF16)
      .value();
}

inline TensorView GetRow(const Tensor& matrix, int64_t row) {
  const TensorSpec spec = {matrix.spec().dtype, {1, matrix.spec().dims[1]}};
  return {spec, matrix.data() + row * GetByteCount(spec)};
}

inline bool IsBitwiseEqual(const TensorView& x, const TensorView& y) {
  return x.spec == y.spec &&
         std::memcmp(x.data, y.data, GetByteCount(x.spec)) == 0;
}

inline MatmulRequest MakeRequest(const TensorView& a, Operand b) {
  return {.a = a, .b = std::move(b), .options = {.out_dtype = DType::kF32}};
}

inline Client CreateClient(const std::string& address) {
  return Client::Create({.server = address, .connections = 4}).value();
}

class ClientTest : public testing::Test {
 protected:
  ClientTest() { EXPECT_TRUE(client_.Put("w", w_.view()).ok()); }

  MatmulRequest MakeSmallRequest() const {
    return MakeRequest(GetRow(a_, 0), WeightRef{"w"});
  }
  MatmulRequest MakeLargeRequest() const {
    return MakeRequest(a_.view(), WeightRef{"w"});
  }

  std::unique_ptr<e2e::Daemon> daemon_ = e2e::Daemon::Start().value();
  const Tensor a_ = MakeRandomTensor({1500, 1024}, 1);  // Three row chunks.
  const Tensor w_ = MakeRandomTensor({1024, 96}, 2);
  Client client_ = CreateClient(daemon_->address());
};

class ReplicasTest : public testing::Test {
 protected:
  static bool HasRunMatmul(const std::unique_ptr<e2e::Daemon>& daemon) {
    return daemon->GetMetric("gemmd_operations_total") > 0;
  }

  const TemporaryDirectory temporary_directory_;
  const std::vector<std::string> flags_ = {"--weights-dir",
                                           temporary_directory_.GetPath("w")};
  const std::unique_ptr<e2e::Daemon> first_daemon_ =
      e2e::Daemon::Start(flags_).value();
  const std::unique_ptr<e2e::Daemon> second_daemon_ =
      e2e::Daemon::Start(flags_).value();
  const Tensor a_ = MakeRandomTensor({4096, 1024}, 1);
  const Tensor b_ = MakeRandomTensor({1024, 600}, 2);
};

}  // namespace gemmd::client

#endif  // GEMMD_TESTS_CLIENT_CLIENT_FIXTURE_H_
