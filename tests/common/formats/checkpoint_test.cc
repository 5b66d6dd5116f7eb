#include "common/formats/checkpoint.h"

#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "tests/common/formats/safetensors_builder.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr char kModel[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";
constexpr char kTwoShardIndex[] =
    R"({"weight_map":{"a":"1.safetensors","b":"2.safetensors"}})";

// Returns "NAME@FILE" for each tensor, or the error.
std::string DescribeTensors(const std::string& path) {
  const absl::StatusOr<Checkpoint> checkpoint = ReadCheckpoint(path);
  if (!checkpoint.ok()) return checkpoint.status().ToString();
  std::vector<std::string> entries;
  for (const StoredTensor& tensor : checkpoint->tensors) {
    entries.push_back(tensor.name + "@" +
                      std::filesystem::path(tensor.path).stem().string());
  }
  return absl::StrJoin(entries, " ");
}

// Returns "NAME=SOURCE" for each tied weight, or the error.
std::string DescribeTies(const std::string& path) {
  const absl::StatusOr<Checkpoint> checkpoint = ReadCheckpoint(path);
  if (!checkpoint.ok()) return checkpoint.status().ToString();
  std::vector<std::string> entries;
  for (const TiedWeight& tie : checkpoint->tied_weights) {
    entries.push_back(tie.name + "=" + tie.source.name);
  }
  return absl::StrJoin(entries, " ");
}

auto IsQuantizationError(const std::string& evidence) {
  return AllOf(StartsWith("UNIMPLEMENTED"), HasSubstr(evidence));
}

class CheckpointTest : public testing::Test {
 protected:
  std::string WriteTensors(const std::string& file_name,
                           const std::vector<TestTensor>& tensors,
                           const std::string& metadata_json = "{}") const {
    return directory_.WriteFile(file_name,
                                BuildSafetensors(tensors, metadata_json));
  }

  void WriteTwoShards() const {
    WriteTensors("1.safetensors", {{"a"}});
    WriteTensors("2.safetensors", {{"b"}});
    directory_.WriteFile(kIndex, kTwoShardIndex);
  }

  const TemporaryDirectory directory_;
  const std::string root_ = directory_.root();
};

TEST_F(CheckpointTest, DirectoryWithoutIndexResolvesToAllSafetensorsFiles) {
  EXPECT_THAT(DescribeTensors(root_), HasSubstr("no .safetensors file"));
  WriteTensors("1.safetensors", {{"a"}});
  WriteTensors("2.safetensors", {{"b"}});
  EXPECT_EQ(DescribeTensors(root_), "a@1 b@2");
  WriteTensors("consolidated.safetensors", {{"a"}});
  EXPECT_THAT(DescribeTensors(root_), HasSubstr("\"a\" is in both"));
  directory_.WriteFile("x.safetensors.index.json", kTwoShardIndex);
  EXPECT_EQ(DescribeTensors(root_), "a@1 b@2");
  directory_.WriteFile("y.safetensors.index.json", kTwoShardIndex);
  EXPECT_THAT(DescribeTensors(root_), HasSubstr("several checkpoints"));
}

TEST_F(CheckpointTest, DirectoryResolvesInTransformersOrder) {
  WriteTwoShards();
  EXPECT_EQ(DescribeTensors(root_ + "/"), "a@1 b@2");
  EXPECT_THAT(ReadCheckpoint(root_ + "/").value().warnings, IsEmpty());

  WriteTensors(kModel, {{"a"}});
  EXPECT_EQ(DescribeTensors(root_), "a@model");
  EXPECT_THAT(ReadCheckpoint(root_).value().warnings,
              testing::Contains(HasSubstr(kIndex)));
  EXPECT_EQ(DescribeTensors(directory_.GetPath(kIndex)), "a@1 b@2");

  directory_.WriteFile("config.json",
                       R"({"transformers_weights":"2.safetensors"})");
  EXPECT_EQ(DescribeTensors(root_), "b@2");
  directory_.WriteFile("config.json", R"({"transformers_weights":"../w"})");
  EXPECT_THAT(DescribeTensors(root_), HasSubstr("expected a file name"));
}

TEST_F(CheckpointTest, IndexThatContradictsItsShardsIsRejected) {
  const struct {
    const char* weight_map;
    const char* expected_message;
  } kTestCases[] = {
      {R"({"a":"1.safetensors","c":"1.safetensors"})",
       R"(maps "c" to "1.safetensors", which does not contain)"},
      {R"({"a":"2.safetensors","b":"1.safetensors"})", R"(maps "a" to "2.)"},
      {R"({"a":"3.safetensors"})", "3.safetensors: No such file"},
      {R"({"a":"../1.safetensors"})", "not a file name in the directory"},
      {R"({"a":1})", "not a file name in the directory"},
      {R"(["1.safetensors"])", "no weight_map"},
  };
  WriteTwoShards();
  for (const auto& test_case : kTestCases) {
    const std::string index_path = directory_.WriteFile(
        kIndex, absl::StrCat(R"({"weight_map":)", test_case.weight_map, "}"));
    for (const std::string& path : {root_, index_path}) {
      EXPECT_THAT(DescribeTensors(path), HasSubstr(test_case.expected_message));
    }
  }
}

TEST_F(CheckpointTest, UnlistedTensorLoadsAndDuplicateIsRejected) {
  WriteTwoShards();
  WriteTensors("2.safetensors", {{"b"}, {"c"}});
  EXPECT_EQ(DescribeTensors(root_), "a@1 b@2 c@2");
  WriteTensors("2.safetensors", {{"b"}, {"a"}});
  EXPECT_THAT(DescribeTensors(root_), HasSubstr("\"a\" is in both"));
}

TEST_F(CheckpointTest, OnlyScalarsAndUnsupportedDTypesAreSkipped) {
  WriteTensors(kModel, {{"experts", "F32", {2, 3, 4}},
                        {"convolution", "F32", {2, 1, 3, 3}},
                        {"temperature", "F32", {}},
                        {"mask", "BOOL"}});
  EXPECT_EQ(DescribeTensors(root_), "experts@model convolution@model");
  EXPECT_EQ(ReadCheckpoint(root_).value().skipped_tensors.size(), 2);
}

TEST_F(CheckpointTest, QuantizationConfigIsRejectedThroughEveryPath) {
  const struct {
    const char* file_name;
    const char* contents;
    const char* expected_evidence;
  } kTestCases[] = {
      {"config.json", R"({"quantization_config":{"quant_method":"fp8"}})",
       R"(quantization_config with quant_method "fp8")"},
      {"config.json", R"({"a":[{"b":{"quantization_config":{"bits":4}}}]})",
       "quantization_config"},
      {"config.json", R"({"x":[NaN,-Infinity],"quantization":{"bits":4}})",
       "has quantization"},
      {"config.json", R"({"compression_config":{"format":"int-quantized"}})",
       "compression_config"},
      {"quantize_config.json", "{}", "quantize_config.json"},
      {"hf_quant_config.json", "{}", "hf_quant_config.json"},
  };
  WriteTwoShards();
  for (const auto& test_case : kTestCases) {
    const std::string config_path =
        directory_.WriteFile(test_case.file_name, test_case.contents);
    for (const char* name : {"", kIndex, "1.safetensors"}) {
      EXPECT_THAT(DescribeTensors(directory_.GetPath(name)),
                  IsQuantizationError(test_case.expected_evidence));
    }
    std::filesystem::remove(config_path);
  }
}

TEST_F(CheckpointTest, UnquantizedConfigIsAcceptedAndMalformedIsRejected) {
  WriteTensors(kModel, {{"a"}});
  for (const char* config : {R"({"quantization_config":null})",
                             R"({"time_step_limit":[0.0,Infinity]})", "[]"}) {
    directory_.WriteFile("config.json", config);
    EXPECT_EQ(DescribeTensors(root_), "a@model") << config;
  }
  directory_.WriteFile("config.json", R"({"quantiz)");
  EXPECT_THAT(DescribeTensors(root_),
              HasSubstr("config.json: it is not valid"));
}

TEST_F(CheckpointTest, QuantizationTensorsAreRejectedByName) {
  // The error names the second tensor.
  const std::vector<TestTensor> kTestCases[] = {
      {{"l.weight", "F8_E4M3"}, {"l.weight_scale", "F32", {}}},
      {{"weight", "F8_E4M3"}, {"weight_scale", "F32", {1}}},
      {{"l.weight", "F8_E4M3"}, {"l.weight_scale_inv"}},
      {{"l.weight", "F8_E4M3"}, {"l.scale"}},
      {{"in_proj_weight", "F8_E4M3"}, {"in_proj_weight_scale", "F32", {}}},
      {{"weight", "F8_E4M3"}, {"scale", "F32", {}}},
      {{"w", "F8_E4M3"}, {"w_scale_inv"}},
      {{"l.weight", "F8_E4M3"}, {"l.weight.scale"}},
      {{"l.weight", "F8_E4M3"}, {"l.scale_inv"}},
      {{"l.weight", "I8"}, {"l.weight_scaler"}},
      {{"l.weight", "F8_E4M3"}, {"l.w_scale"}},
      {{"l.weight", "F8_E5M2"}, {"l.scale_weight"}},
      {{"l.scales"}, {"l.qweight", "I32"}},
      {{"l.weight", "I32"}, {"l.scales"}},
      {{"l.weight", "I8"}, {"l.SCB"}},
      {{"l.weight", "U8"}, {"l.weight.absmax"}},
      {{"l.weight._data", "I8"}, {"l.weight._scale"}},
      {{"l.down_proj_blocks", "U8"}, {"l.down_proj_scales", "U8"}},
      {{"l.down_proj", "F8_E4M3", {2, 2, 2}}, {"l.down_proj_scale_inv"}},
  };
  for (const auto& tensors : kTestCases) {
    EXPECT_THAT(DescribeTensors(WriteTensors(kModel, tensors)),
                IsQuantizationError("\"" + tensors[1].name + "\""));
  }
  EXPECT_THAT(DescribeTensors(WriteTensors(kModel, {{"a"}},
                                           R"({"quantization_config":"{}"})")),
              IsQuantizationError("metadata"));
}

TEST_F(CheckpointTest, ShardIsRejectedIfItsScalesAreInAnotherShard) {
  const std::string shard_path =
      WriteTensors("1.safetensors", {{"l.weight", "F8_E4M3"}});
  WriteTensors("2.safetensors", {{"l.weight_scale"}});
  directory_.WriteFile(kIndex, R"({"weight_map":{"l.weight":"1.safetensors",
                               "l.weight_scale":"2.safetensors"}})");
  EXPECT_THAT(DescribeTensors(shard_path),
              IsQuantizationError("l.weight_scale"));
}

TEST_F(CheckpointTest, OrdinaryScalesAndScaleOperandsAreAccepted) {
  const std::vector<TestTensor> kTestCases[] = {
      {{"l.weight"}, {"l.scale"}, {"l.scales"}, {"logit_scale"}},
      {{"l.weight", "F8_E4M3"}, {"norm.scale"}},
      {{"w", "F8_E4M3"}, {"w_scale"}, {"scale_b"}},
      {{"weight", "I8"}, {"scale"}},
      {{"weight_scale"}},
  };
  for (const auto& tensors : kTestCases) {
    const auto checkpoint = ReadCheckpoint(WriteTensors(kModel, tensors));
    ASSERT_TRUE(checkpoint.ok()) << checkpoint.status();
    EXPECT_EQ(checkpoint->tensors.size(), tensors.size());
  }
}

TEST_F(CheckpointTest, ConfigTiesOmittedWeights) {
  const TestTensor embedding = {"model.embed_tokens.weight"};
  const char* const kHeadTie = "lm_head.weight=model.embed_tokens.weight";
  const struct {
    const char* description;
    const char* config;
    std::vector<TestTensor> tensors;
    const char* expected_ties;
  } kTestCases[] = {
      {"explicit tie",
       R"({"tie_word_embeddings":true})",
       {embedding},
       kHeadTie},
      {"nested tie",
       R"({"architectures":["XForConditionalGeneration"],
           "text_config":{"tie_word_embeddings":true,"vocab_size":2}})",
       {embedding, {"audio.embed_tokens.weight", "F32", {1, 2}}},
       kHeadTie},
      {"default is true",
       R"({"model_type":"gpt2","architectures":["GPT2LMHeadModel"]})",
       {{"wte.weight"}, {"wpe.weight"}},
       "lm_head.weight=wte.weight"},
      {"default is false",
       R"({"model_type":"llama","architectures":["LlamaForCausalLM"]})",
       {embedding},
       ""},
      {"default is overridden",
       R"({"model_type":"gemma","architectures":["GemmaForCausalLM"],
           "tie_word_embeddings":false})",
       {embedding},
       ""},
      {"head is stored",
       R"({"tie_word_embeddings":true})",
       {embedding, {"lm_head.weight"}},
       ""},
      {"nested head is stored",
       R"({"tie_word_embeddings":true})",
       {embedding, {"text.lm_head.weight"}},
       ""},
      {"architecture has no head",
       R"({"tie_word_embeddings":true,"architectures":["LlamaModel"]})",
       {embedding},
       ""},
      {"encoder without architectures",
       R"({"tie_word_embeddings":true})",
       {{"embeddings.word_embeddings.weight"}},
       ""},
      {"encoder-decoder",
       R"({"model_type":"t5","architectures":["T5ForConditionalGeneration"]})",
       {{"shared.weight"}, {"encoder.block.0.w"}, {"decoder.block.0.w"}},
       "encoder.embed_tokens.weight=shared.weight "
       "decoder.embed_tokens.weight=shared.weight "
       "lm_head.weight=shared.weight"},
      {"head with a bias",
       R"({"model_type":"bert"})",
       {{"bert.word_embeddings.weight"}, {"cls.predictions.bias"}},
       "cls.predictions.decoder.weight=bert.word_embeddings.weight "
       "cls.predictions.decoder.bias=cls.predictions.bias"},
      {"head with another name",
       R"({"model_type":"whisper","tie_word_embeddings":true})",
       {{"model.decoder.embed_tokens.weight"}},
       "proj_out.weight=model.decoder.embed_tokens.weight"},
  };
  for (const auto& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    directory_.WriteFile("config.json", test_case.config);
    const std::string file_path = WriteTensors(kModel, test_case.tensors);
    EXPECT_EQ(DescribeTies(root_), test_case.expected_ties);
    EXPECT_EQ(DescribeTies(file_path), test_case.expected_ties);
  }
}

TEST_F(CheckpointTest, AmbiguousTieProducesWarningAndNoWeight) {
  directory_.WriteFile("config.json", R"({"tie_word_embeddings":true})");
  WriteTensors(kModel, {{"a.embed_tokens.weight"}, {"b.embed_tokens.weight"}});
  EXPECT_EQ(DescribeTies(root_), "");
  EXPECT_THAT(ReadCheckpoint(root_).value().warnings,
              ElementsAre(AllOf(HasSubstr("lm_head.weight"),
                                HasSubstr("found 2 token embeddings"))));
}

TEST_F(CheckpointTest, ConfigDoesNotTieWeightsOfOneShard) {
  directory_.WriteFile("config.json", R"({"tie_word_embeddings":true})");
  const std::string shard_path =
      WriteTensors("1.safetensors", {{"wte.weight"}});
  WriteTensors("2.safetensors", {{"lm_head.weight"}});
  EXPECT_EQ(DescribeTies(shard_path), "");
}

TEST_F(CheckpointTest, MetadataTiesOmittedWeights) {
  WriteTensors(kModel, {{"lm_head.weight"}, {"pt"}, {"mask", "BOOL"}},
               R"({"wte.weight":"lm_head.weight","format":"pt","pt":"pt",
                   "author":"nobody","mask_alias":"mask"})");
  EXPECT_EQ(DescribeTies(root_), "wte.weight=lm_head.weight");

  directory_.WriteFile("config.json", R"({"tie_word_embeddings":true})");
  WriteTensors(kModel, {{"a"}}, R"({"wte.weight":"a"})");
  EXPECT_EQ(DescribeTies(root_), "wte.weight=a lm_head.weight=a");
}

}  // namespace
}  // namespace gemmd
