#include "server/weights/store/weight_store.h"

#include <filesystem>
#include <fstream>

#include "common/formats/tensor_file.h"
#include "server/weights/store/garbage_collector.h"
#include "server/weights/store/name_entry.h"
#include "tests/server/weights/fixture.h"

namespace gemmd {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

std::vector<std::string> GetNames(const WeightPage& page) {
  std::vector<std::string> names;
  for (const WeightInfo& weight : page.weights) names.push_back(weight.name);
  return names;
}

void OverwriteByte(const std::string& path, int64_t offset, char byte) {
  std::fstream(path).seekp(offset).put(byte);
}

class StoreTest : public WeightsTest {
 protected:
  const DirectoryLayout layout_{options_.directory};
};

TEST_F(StoreTest, NamesAreNotInterpretedAsPaths) {
  const std::vector<std::string> names = {"../../escape",
                                          "/etc/x",
                                          ".",
                                          "a",
                                          "A",
                                          "__metadata__",
                                          "größe \"1\"",
                                          std::string(255, '"')};
  for (const std::string& name : names) {
    ASSERT_TRUE(PutVector(*OpenReplica(), name, name).ok());
  }
  const auto weights = OpenReplica();
  for (const std::string& name : names)
    EXPECT_EQ(FetchElements(*weights, name), name);
  EXPECT_THAT(*ListDirectory(temporary_directory_.GetPath("new")),
              ElementsAre("weights"));
  for (const std::string& invalid_name :
       {std::string(), std::string(256, 'x'), {"a\nb"}}) {
    EXPECT_THAT(PutVector(*weights, invalid_name, "x").status(),
                StatusIs(Code::kInvalidArgument, "1 to 255"));
  }
}

TEST_F(StoreTest, VersionFileIsSafetensorsAndNotWorldAccessible) {
  const auto weights = OpenReplica();
  ASSERT_TRUE(PutVector(*weights, "w", "elements").ok());
  const LoadedTensor tensor =
      LoadTensor(weights->DescribeWeight("w", "")->path).value();
  EXPECT_EQ(std::string(static_cast<const char*>(tensor.view.data), 8),
            "elements");
  for (const auto& entry :
       fs::recursive_directory_iterator(temporary_directory_.root())) {
    EXPECT_EQ(entry.status().permissions() & fs::perms::others_all,
              fs::perms::none)
        << entry;
  }
}

TEST_F(StoreTest, ReadsFormat1Directory) {
  fs::create_directories(options_.directory);
  fs::copy(GEMMD_FORMAT1, options_.directory, fs::copy_options::recursive);
  const auto weights = OpenReplica();
  EXPECT_EQ(FetchElements(*weights, "layer.0/weight"), "AaBbCcDdEeFf");
  EXPECT_EQ(weights->DescribeWeight("layer.0/weight", "")->info.spec,
            (TensorSpec{DType::kBF16, {2, 3}}));
}

// A format 1 daemon that shares the directory must be able to read every put.
TEST_F(StoreTest, PutWritesSameBytesAsFormat1) {
  const auto weights = OpenReplica();
  const auto upload =
      weights->BeginPut("layer.0/weight", {DType::kBF16, {2, 3}}).value();
  ASSERT_TRUE(upload->Append("AaBbCcDdEeFf").ok());
  ASSERT_TRUE(weights->FinishPut(*upload, OverwritePolicy::kReplace).ok());
  for (const auto& entry : fs::recursive_directory_iterator(GEMMD_FORMAT1)) {
    if (!entry.is_regular_file()) continue;
    const fs::path actual_path =
        options_.directory / fs::relative(entry, GEMMD_FORMAT1);
    EXPECT_EQ(ReadFile(actual_path, 4096).value(),
              ReadFile(entry.path(), 4096).value());
  }
}

TEST_F(StoreTest, IncompletePutPreservesOldVersion) {
  const auto weights = OpenReplica();
  ASSERT_TRUE(PutVector(*weights, "w", "old").ok());
  {
    const auto upload = weights->BeginPut("w", MakeVectorSpec("new")).value();
    ASSERT_TRUE(upload->Append("ne").ok());
    EXPECT_THAT(weights->FinishPut(*upload, OverwritePolicy::kReplace),
                StatusIs(Code::kInvalidArgument, "data has 2 bytes"));
    EXPECT_THAT(upload->Append("ww"),
                StatusIs(Code::kInvalidArgument, "expected 3"));
  }
  EXPECT_EQ(FetchElements(*weights, "w"), "old");
  EXPECT_THAT(*ListDirectory(layout_.uploads()), IsEmpty());
}

TEST_F(StoreTest, PinnedVersionMustBelongToTheName) {
  const auto weights = OpenReplica();
  const std::string other = PutVector(*weights, "other", "1").value();
  ASSERT_TRUE(PutVector(*weights, "w", "2").ok());
  EXPECT_THAT(FetchElements(*weights, "w", other),
              StartsWith("FAILED_PRECONDITION"));
  EXPECT_THAT(FetchElements(*weights, "w", "../x"),
              StartsWith("FAILED_PRECONDITION"));
  EXPECT_EQ(weights->DeleteWeight("other").value(), other);
  EXPECT_THAT(FetchElements(*weights, "other", other), StartsWith("NOT_FOUND"));
}

TEST_F(StoreTest, ReplicaObservesWritesOfOtherReplica) {
  const auto replica = OpenReplica();
  const auto writer = OpenReplica();
  EXPECT_THAT(FetchElements(*replica, "w"), StartsWith("NOT_FOUND"));
  ASSERT_TRUE(PutVector(*writer, "w", "new name").ok());
  EXPECT_EQ(FetchElements(*replica, "w"), "new name");
  EXPECT_EQ(
      FetchElements(*replica, "w", PutVector(*writer, "w", "pinned").value()),
      "pinned");
  const std::string seen = PutVector(*writer, "w", "seen").value();
  EXPECT_EQ(
      ReadElements(
          StartFetch(*replica, {"w", "", WeightUse::kEpilogueOperand, seen})
              .get()
              .value()),
      "seen");

  ASSERT_TRUE(PutVector(*writer, "w", "replaced").ok());
  replica->RefreshCache();
  EXPECT_EQ(FetchElements(*replica, "w"), "replaced");
  ASSERT_TRUE(writer->DeleteWeight("w").ok());
  replica->RefreshCache();
  EXPECT_THAT(FetchElements(*replica, "w"), StartsWith("NOT_FOUND"));
}

TEST_F(StoreTest, CorruptWeightIsReportedAndRepairedByPut) {
  const std::string entry_path = layout_.GetEntryPath(HashWeightName("w"));
  const std::function<void(const WeightFile&)> kCorruptions[] = {
      [](auto& file) { OverwriteByte(file.path, file.offset + 1, 'X'); },
      [](auto& file) { OverwriteByte(file.path, 12, 'X'); },
      [](auto& file) { fs::resize_file(file.path, file.offset + 1); },
      [](auto& file) { fs::remove(file.path); },
      [&](auto&) { fs::resize_file(entry_path, 20); },
      [&](auto& file) {
        OverwriteByte(entry_path, 10, file.info.version[0] == '0' ? '1' : '0');
      },
  };
  for (const auto& corrupt_weight : kCorruptions) {
    SCOPED_TRACE(&corrupt_weight - kCorruptions);
    const auto weights = OpenReplica();
    ASSERT_TRUE(PutVector(*weights, "w", "valid").ok());
    ASSERT_TRUE(PutVector(*weights, "other", "intact").ok());
    corrupt_weight(weights->DescribeWeight("w", "").value());
    const size_t file_count = ListDirectory(layout_.versions())->size();

    for (int call = 0; call < 2; ++call) {
      EXPECT_THAT(FetchElements(*weights, "w"),
                  AllOf(StartsWith("DATA_LOSS"), HasSubstr("\"w\"")));
    }
    EXPECT_LE(weights->stats().load_count, 1);
    EXPECT_EQ(weights->stats().corrupt_count, 1);
    EXPECT_EQ(FetchElements(*weights, "other"), "intact");
    RemoveSupersededVersions(layout_, absl::InfiniteFuture());
    EXPECT_THAT(*ListDirectory(layout_.versions()), SizeIs(file_count));

    ASSERT_TRUE(PutVector(*weights, "w", "valid").ok());
    EXPECT_EQ(weights->stats().corrupt_count, 0);
    EXPECT_EQ(FetchElements(*weights, "w"), "valid");
  }
}

TEST_F(StoreTest, DirectoryWeightShadowsCheckpointWeight) {
  const std::string path = temporary_directory_.GetPath("run=1.safetensors");
  ASSERT_TRUE(SaveTensor(path, "w", {MakeVectorSpec("base"), "base"}).ok());
  options_.load = {path, "v2/=" + path};
  const auto weights = OpenReplica();
  EXPECT_EQ(FetchElements(*weights, "v2/w"), "base");
  EXPECT_THAT(weights->DeleteWeight("w").status(),
              StatusIs(Code::kFailedPrecondition, "--load"));
  EXPECT_THAT(
      PutVector(*weights, "w", "override", OverwritePolicy::kKeep).status(),
      StatusIs(Code::kAlreadyExists, "\"w\""));
  EXPECT_EQ(PutVector(*weights, "w", "base", OverwritePolicy::kKeep).value(),
            weights->DescribeWeight("v2/w", "")->info.version);

  ASSERT_TRUE(PutVector(*weights, "w", "override").ok());
  EXPECT_EQ(FetchElements(*weights, "w"), "override");
  EXPECT_THAT(GetNames(*weights->ListWeights("", "", 9)),
              ElementsAre("v2/w", "w"));
  ASSERT_TRUE(weights->DeleteWeight("w").ok());
  EXPECT_EQ(FetchElements(*weights, "w"), "base");

  options_.load = {path, path};
  EXPECT_THAT(WeightManager::Create(backend_, options_, on_kernels_).status(),
              StatusIs(Code::kInvalidArgument, "PREFIX=PATH"));
  ASSERT_TRUE(SaveTensor(path, "scalar", {{DType::kI8, {}}, "x"}).ok());
  EXPECT_THAT(WeightManager::Create(backend_, options_, on_kernels_).status(),
              StatusIs(Code::kInvalidArgument, "no vector or matrix"));
}

TEST_F(StoreTest, ServesCheckpointsWhenDirectoryCannotBeCreated) {
  options_.directory = "/proc/gemmd/weights";
  EXPECT_THAT(WeightManager::Create(backend_, options_, on_kernels_).status(),
              StatusIs(Code::kNotFound, "--weights-dir"));

  options_.load = {temporary_directory_.GetPath("model.safetensors")};
  ASSERT_TRUE(
      SaveTensor(options_.load[0], "w", {MakeVectorSpec("base"), "base"}).ok());
  const auto weights = OpenReplica();
  EXPECT_EQ(FetchElements(*weights, "w"), "base");
  EXPECT_THAT(GetNames(*weights->ListWeights("", "", 9)), ElementsAre("w"));
  EXPECT_FALSE(PutVector(*weights, "w", "override").ok());
}

TEST_F(StoreTest, ReadErrorIsNotReportedAsCorruption) {
  const WeightFile unreadable = {{"w", "", MakeVectorSpec("x")},
                                 temporary_directory_.root()};
  EXPECT_THAT(OpenReplica()->OpenVerifiedReader(unreadable).status(),
              StatusIs(Code::kUnavailable, "cannot read"));
}

TEST_F(StoreTest, ListIsPaginated) {
  const auto weights = OpenReplica();
  for (const char* name : {"b3", "a", "b1", "c", "b2", "b4"}) {
    ASSERT_TRUE(PutVector(*weights, name, "x").ok());
  }
  const WeightPage first = weights->ListWeights("b", "", 2).value();
  EXPECT_THAT(GetNames(first), ElementsAre("b1", "b2"));
  const WeightPage last =
      weights->ListWeights("b", first.next_page_token, 2).value();
  EXPECT_THAT(GetNames(last), ElementsAre("b3", "b4"));
  EXPECT_EQ(last.next_page_token, "");
}

TEST_F(StoreTest, LimitsRejectPutBeforeDataTransfer) {
  options_.max_count = 1;
  options_.max_disk_bytes = 5000;
  const auto weights = OpenReplica();
  const TensorSpec large = {DType::kI8, {3000}};
  {
    const auto upload = weights->BeginPut("w", large).value();
    EXPECT_THAT(weights->BeginPut("w", large).status(),
                StatusIs(Code::kResourceExhausted, "--max-weights-bytes"));
  }
  ASSERT_TRUE(PutVector(*weights, "w", std::string(3000, 'x')).ok());
  EXPECT_THAT(PutVector(*weights, "second", "x").status(),
              StatusIs(Code::kResourceExhausted, "--max-weights"));
  EXPECT_TRUE(PutVector(*weights, "w", "replaced").ok());
}

}  // namespace
}  // namespace gemmd
