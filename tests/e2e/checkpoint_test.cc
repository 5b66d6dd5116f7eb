// Checkpoints through `gemmd --load` and `gemmctl weights put`.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/client.h"
#include "gmock/gmock.h"
#include "tests/common/formats/safetensors_builder.h"
#include "tests/support/daemon.h"
#include "tests/support/process.h"
#include "tests/support/temporary_directory.h"

namespace gemmd::e2e {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kModel[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";

enum class Importer { kLoadFlag, kPut, kPutWithDType };

class CheckpointImportTest : public testing::TestWithParam<Importer> {
 protected:
  // Starts a daemon that serves the checkpoint at `path` under the prefix "m/".
  // Returns whether that succeeded; `log_` receives the importer's stderr.
  bool ImportCheckpoint(const std::string& path) {
    std::vector<std::string> flags;
    if (GetParam() == Importer::kLoadFlag) flags = {"--load", "m/=" + path};
    auto daemon = Daemon::Start(flags);
    if (!daemon.ok()) {
      log_ = daemon.status().ToString();
      return false;
    }
    daemon_ = *std::move(daemon);
    log_ = daemon_->process().ReadStderr();
    if (GetParam() == Importer::kLoadFlag) return true;

    std::vector<std::string> command = {GetBinaryPath("gemmctl"),
                                        "--server",
                                        daemon_->address(),
                                        "weights",
                                        "put",
                                        "--prefix",
                                        "m/",
                                        path};
    if (GetParam() == Importer::kPutWithDType)
      command.emplace_back("--dtype=bf16");
    Process gemmctl(command);
    const bool has_succeeded = gemmctl.WaitForExit() == 0;
    log_ = gemmctl.ReadStderr();
    if (!has_succeeded) {
      EXPECT_THAT(CreateClient().List().value(), IsEmpty());
    }
    return has_succeeded;
  }

  client::Client CreateClient() const {
    return client::Client::Create({.server = daemon_->address()}).value();
  }

  // Returns the product of [1, 2] and the transpose of the weight `name`.
  std::vector<float> MultiplyByWeight(const std::string& name) const {
    const float a[] = {1, 2};
    const client::MatmulResult result =
        CreateClient()
            .Matmul({.a = {{DType::kF32, {1, 2}}, a},
                     .b = client::WeightRef{name},
                     .options = {.trans_b = true, .round_a = true}})
            .value();
    const auto* d = reinterpret_cast<const float*>(result.d.data());
    return {d, d + GetElementCount(result.d.spec().dims)};
  }

  const TemporaryDirectory directory_;
  std::unique_ptr<Daemon> daemon_;
  std::string log_;
};

TEST_P(CheckpointImportTest, ScaledFp8IsRejectedBeforeAnyWeightIsStored) {
  directory_.WriteFile(kModel,
                       BuildSafetensors({{"a.weight"},
                                         {"l.weight", "F8_E4M3"},
                                         {"l.weight_scale", "F32", {}}}));
  EXPECT_FALSE(ImportCheckpoint(directory_.root()));
  EXPECT_THAT(log_, HasSubstr("l.weight_scale"));
}

TEST_P(CheckpointImportTest, FileBesideQuantizationConfigIsRejected) {
  directory_.WriteFile("config.json", R"({"quantization_config":{"bits":4}})");
  EXPECT_FALSE(ImportCheckpoint(
      directory_.WriteFile(kModel, BuildSafetensors({{"w"}}))));
  EXPECT_THAT(log_, HasSubstr("quantization_config"));
}

TEST_P(CheckpointImportTest, ModelFileTakesPrecedenceOverStaleIndex) {
  directory_.WriteFile("1.safetensors",
                       BuildSafetensors({{.name = "w", .first_value = 9}}));
  directory_.WriteFile(kIndex, R"({"weight_map":{"w":"1.safetensors"}})");
  directory_.WriteFile(kModel, BuildSafetensors({{"w"}}));
  ASSERT_TRUE(ImportCheckpoint(directory_.root())) << log_;
  EXPECT_THAT(MultiplyByWeight("m/w"), ElementsAre(5, 11));
}

TEST_P(CheckpointImportTest, TensorMissingFromItsShardIsNamed) {
  directory_.WriteFile("1.safetensors", BuildSafetensors({{"w"}}));
  EXPECT_FALSE(ImportCheckpoint(directory_.WriteFile(
      kIndex,
      R"({"weight_map":{"w":"1.safetensors","absent":"1.safetensors"}})")));
  EXPECT_THAT(log_, HasSubstr("\"absent\""));
}

TEST_P(CheckpointImportTest, BatchedAndTiedWeightsAreServed) {
  directory_.WriteFile("config.json", R"({"tie_word_embeddings":true})");
  directory_.WriteFile(kModel,
                       BuildSafetensors({{"wte.weight"},
                                         {"experts", "F32", {2, 2, 2}},
                                         {"rank4", "F32", {2, 1, 1, 2}}}));
  ASSERT_TRUE(ImportCheckpoint(directory_.root())) << log_;
  EXPECT_THAT(log_, HasSubstr(R"(lm_head.weight" to ")"));

  EXPECT_THAT(MultiplyByWeight("m/lm_head.weight"), ElementsAre(5, 11));
  EXPECT_EQ(daemon_->GetMetric("gemmd_weights_resident"), 1);
  client::Client client = CreateClient();
  EXPECT_EQ(client.Describe({"m/lm_head.weight"}).value().version,
            client.Describe({"m/wte.weight"}).value().version);
  EXPECT_THAT(MultiplyByWeight("m/experts"), ElementsAre(5, 11, 17, 23));
  EXPECT_THAT(MultiplyByWeight("m/rank4"), ElementsAre(5, 11));
}

INSTANTIATE_TEST_SUITE_P(AllImporters, CheckpointImportTest,
                         testing::Values(Importer::kLoadFlag, Importer::kPut,
                                         Importer::kPutWithDType));

TEST(LoadFlag, TensorOfLaterSourceTakesPrecedenceOverTiedWeight) {
  const TemporaryDirectory directory;
  const auto daemon = Daemon::Start(
      {"--load",
       directory.WriteFile("base.safetensors",
                           BuildSafetensors({{"a"}}, R"({"b":"a"})")),
       "--load",
       directory.WriteFile("head.safetensors",
                           BuildSafetensors({{"b", "F32", {3}}}))});
  ASSERT_TRUE(daemon.ok()) << daemon.status();
  auto client = client::Client::Create({.server = (*daemon)->address()});
  EXPECT_THAT(client.value().Describe({"b"}).value().spec.dims, ElementsAre(3));
}

}  // namespace
}  // namespace gemmd::e2e
