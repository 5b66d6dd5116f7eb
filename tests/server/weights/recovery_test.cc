// Garbage collection, outages, corruption, crashes and full disks.

#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "server/weights/store/garbage_collector.h"
#include "server/weights/store/name_entry.h"
#include "server/weights/store/tombstone.h"
#include "tests/server/weights/fixture.h"
#include "tests/support/tmpfs_mount.h"

namespace gemmd {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

void SetAge(const fs::path& path, std::chrono::hours age) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - age);
}

// Copies a directory and preserves mtimes, as `cp -a` does.
void CopyWithTimestamps(const fs::path& source, const fs::path& destination) {
  fs::create_directories(destination);
  for (const auto& entry : fs::directory_iterator(source)) {
    const fs::path copy = destination / entry.path().filename();
    fs::copy_file(entry, copy, fs::copy_options::overwrite_existing);
    fs::last_write_time(copy, entry.last_write_time());
  }
}

// File timestamps come from a coarse clock, which advances every few
// milliseconds.
void WaitForNextFileTimestamp() {
  const absl::Time start_time = absl::Now();
  timespec coarse_time = {};
  do {
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse_time);
  } while (absl::TimeFromTimespec(coarse_time) <= start_time);
}

class RecoveryTest : public WeightsTest {
 protected:
  // Puts a weight whose file is older than the grace period.
  std::string PutOldWeight(WeightManager& weights, const std::string& name,
                           const std::string& elements) {
    std::string version = PutVector(weights, name, elements).value();
    SetAge(GetVersionPath(name, version), std::chrono::days(9));
    return version;
  }

  std::string GetVersionPath(const std::string& name,
                             const std::string& version) const {
    return layout_.GetVersionPath({HashWeightName(name), version});
  }

  std::string GetEntryPath(const std::string& name) const {
    return layout_.GetEntryPath(HashWeightName(name));
  }

  void CollectAfterGracePeriod(WeightManager& weights) const {
    RemoveSupersededVersions(layout_, absl::InfiniteFuture());
    weights.CollectGarbage();
  }

  size_t CountVersions() const { return layout_.ListVersions()->size(); }

  const DirectoryLayout layout_{options_.directory};
  const std::string backup_ = temporary_directory_.GetPath("backup");
};

TEST_F(RecoveryTest, GracePeriodStartsAtDeleteOrReplacement) {
  const auto weights = OpenReplica();
  const std::string replaced = PutOldWeight(*weights, "w", "old");
  PutOldWeight(*weights, "deleted", "data");
  PutOldWeight(*weights, "w", "new");
  ASSERT_TRUE(weights->DeleteWeight("deleted").ok());

  EXPECT_EQ(FetchElements(*OpenReplica(), "w", replaced), "old");
  EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).value(), IsEmpty());
  EXPECT_EQ(CountVersions(), 3);

  for (const auto& entry : fs::directory_iterator(layout_.tombstones())) {
    SetAge(entry, std::chrono::hours(1));
  }
  const auto restarted = OpenReplica();
  EXPECT_EQ(CountVersions(), 1);
  EXPECT_TRUE(fs::is_empty(layout_.tombstones()));
  EXPECT_THAT(FetchElements(*restarted, "w", replaced),
              StartsWith("FAILED_PRECONDITION"));
  EXPECT_EQ(FetchElements(*restarted, "w"), "new");
}

TEST_F(RecoveryTest, StartWithMissingDirectoryModifiesNothing) {
  options_.grace_seconds = 0;
  PutOldWeight(*OpenReplica(), "w", "data");
  for (const std::string& directory : {layout_.names(), layout_.versions()}) {
    SCOPED_TRACE(directory);
    fs::rename(directory, backup_);
    const auto weights = OpenReplica();
    CollectAfterGracePeriod(*weights);
    EXPECT_TRUE(weights->stats().is_store_unavailable);
    EXPECT_THAT(FetchElements(*weights, "w"), StartsWith("UNAVAILABLE"));
    EXPECT_THAT(PutVector(*weights, "other", "data").status(),
                StatusIs(Code::kUnavailable, directory + " is missing"));
    EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).status(),
                StatusIs(Code::kFailedPrecondition, directory));
    ASSERT_FALSE(fs::exists(directory));

    fs::rename(backup_, directory);
    EXPECT_EQ(FetchElements(*weights, "w"), "data");
  }
}

TEST_F(RecoveryTest, PutRecreatesUploadsAndTombstonesDirectories) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "old");
  fs::remove(layout_.uploads());
  fs::remove(layout_.tombstones());
  PutOldWeight(*weights, "w", "new");
  CollectAfterGracePeriod(*weights);
  EXPECT_EQ(CountVersions(), 1);
}

// The backup is not atomic: "w" is replaced after names/ has been copied, so
// the backup holds a tombstone for the version that its entry refers to.
TEST_F(RecoveryTest, RestoreBesideLiveDaemonRemovesNothing) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "old");
  PutOldWeight(*weights, "deleted", "data");
  CopyWithTimestamps(layout_.names(), backup_ + "/names");
  PutOldWeight(*weights, "w", "new");
  CopyWithTimestamps(layout_.versions(), backup_ + "/versions");
  CopyWithTimestamps(layout_.tombstones(), backup_ + "/tombstones");
  ASSERT_TRUE(weights->DeleteWeight("w").ok());
  ASSERT_TRUE(weights->DeleteWeight("deleted").ok());
  // The restore overwrites two files in their grace period, and recreates one.
  const auto tombstones = ListTombstones(layout_).value();
  for (const Tombstone& tombstone : tombstones) {
    const std::string filename = fs::path(tombstone.path).filename();
    if (!fs::exists(backup_ + "/tombstones/" + filename)) continue;
    fs::rename(layout_.GetVersionPath(tombstone.id), backup_ + "/old_inode");
  }

  CopyWithTimestamps(backup_ + "/versions", layout_.versions());
  CopyWithTimestamps(backup_ + "/tombstones", layout_.tombstones());
  CollectAfterGracePeriod(*weights);
  EXPECT_EQ(weights->stats().unreferenced_file_count, 3);

  CopyWithTimestamps(backup_ + "/names", layout_.names());
  CollectAfterGracePeriod(*weights);
  EXPECT_EQ(FetchElements(*weights, "w"), "old");
  EXPECT_EQ(FetchElements(*weights, "deleted"), "data");
  EXPECT_EQ(weights->stats().unreferenced_file_count, 1);
}

TEST_F(RecoveryTest, TombstoneDoesNotApplyToFileRestoredInPlace) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "data");
  CopyWithTimestamps(layout_.names(), backup_ + "/names");
  ASSERT_TRUE(weights->DeleteWeight("w").ok());
  CopyWithTimestamps(layout_.versions(), backup_ + "/versions");

  WaitForNextFileTimestamp();
  CopyWithTimestamps(backup_ + "/versions", layout_.versions());
  CollectAfterGracePeriod(*weights);
  CopyWithTimestamps(backup_ + "/names", layout_.names());

  EXPECT_EQ(FetchElements(*weights, "w"), "data");
}

TEST_F(RecoveryTest, RestoringCorruptVersionFileInPlaceRepairsWeight) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "data");
  CopyWithTimestamps(layout_.versions(), backup_);
  const fs::path path = *fs::directory_iterator(layout_.versions());
  const fs::file_time_type mtime = fs::last_write_time(path);
  std::fstream(path).seekp(-1, std::ios::end).put('!');
  fs::last_write_time(path, mtime);
  ASSERT_THAT(FetchElements(*weights, "w"), StartsWith("DATA_LOSS"));

  WaitForNextFileTimestamp();
  CopyWithTimestamps(backup_, layout_.versions());

  EXPECT_EQ(FetchElements(*weights, "w"), "data");
}

TEST_F(RecoveryTest, OlderNamesDirectoryRetainsBothVersionsUntilPrune) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "old");
  CopyWithTimestamps(layout_.names(), backup_);
  const std::string new_path =
      GetVersionPath("w", PutOldWeight(*weights, "w", "new"));
  CopyWithTimestamps(backup_, layout_.names());
  CollectAfterGracePeriod(*weights);
  EXPECT_EQ(weights->stats().unreferenced_bytes, fs::file_size(new_path));

  const auto expected_files =
      ElementsAre(Field(&UnreferencedFile::path,
                        fs::relative(new_path, layout_.root()).string()));
  EXPECT_THAT(weights->PruneFiles(PruneMode::kDryRun).value(), expected_files);
  EXPECT_EQ(CountVersions(), 2);
  EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).value(), expected_files);
  EXPECT_EQ(CountVersions(), 1);
  EXPECT_EQ(weights->stats().unreferenced_bytes, 0);
  EXPECT_EQ(FetchElements(*OpenReplica(), "w"), "old");
}

TEST_F(RecoveryTest, TombstoneDoesNotApplyToVersionThatIsPutAgain) {
  const auto weights = OpenReplica();
  for (const char* elements : {"first", "second", "first"}) {
    ASSERT_TRUE(PutVector(*weights, "w", elements).ok());
  }
  fs::rename(GetEntryPath("w"), backup_);
  CollectAfterGracePeriod(*weights);
  fs::rename(backup_, GetEntryPath("w"));
  EXPECT_EQ(CountVersions(), 1);
  EXPECT_EQ(FetchElements(*OpenReplica(), "w"), "first");
}

// A put writes the tombstone, the version file and the entry, in that order. A
// delete writes the tombstone, then removes the entry.
TEST_F(RecoveryTest, CrashAfterAnyStepOfWritePreservesOneVersion) {
  const struct {
    const char* description;
    bool has_new_version_file;
    bool has_new_entry;
    const char* expected_elements;
    int expected_unreferenced_count;
  } kTestCases[] = {{"after the tombstone", false, false, "old", 0},
                    {"after the version file", true, false, "old", 1},
                    {"after the entry", true, true, "new", 0}};
  for (const auto& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    fs::remove_all(layout_.root());
    auto weights = OpenReplica();
    PutOldWeight(*weights, "w", "old");
    CopyWithTimestamps(layout_.names(), backup_);
    const std::string new_version = PutOldWeight(*weights, "w", "new");
    if (!test_case.has_new_entry) CopyWithTimestamps(backup_, layout_.names());
    if (!test_case.has_new_version_file) {
      fs::remove(GetVersionPath("w", new_version));
    }

    weights = OpenReplica();
    CollectAfterGracePeriod(*weights);
    EXPECT_EQ(FetchElements(*weights, "w"), test_case.expected_elements);
    EXPECT_EQ(weights->stats().unreferenced_file_count,
              test_case.expected_unreferenced_count);
    EXPECT_EQ(CountVersions(), 1 + test_case.expected_unreferenced_count);
    EXPECT_TRUE(fs::is_empty(layout_.tombstones()));
  }
}

TEST_F(RecoveryTest, OutageServesResidentWeightsAndFailsOthers) {
  const std::function<void(const std::string&)> kOutages[] = {
      [](auto&) {},                                         // ENOENT
      [](auto& path) { std::ofstream(path) << "file"; },    // ENOTDIR
      [](auto& path) { fs::create_symlink(path, path); }};  // ELOOP
  const auto weights = OpenReplica();
  const std::string version = PutOldWeight(*weights, "resident", "data");
  PutOldWeight(*weights, "evicted", "other");
  ASSERT_EQ(FetchElements(*weights, "resident"), "data");
  for (const std::string& path :
       {layout_.names(), layout_.versions(), layout_.root()}) {
    for (const auto& start_outage : kOutages) {
      SCOPED_TRACE(absl::StrCat(path, " ", &start_outage - kOutages));
      fs::rename(path, backup_);
      start_outage(path);
      weights->RefreshCache();
      weights->CollectGarbage();
      EXPECT_EQ(FetchElements(*weights, "resident"), "data");
      EXPECT_EQ(weights->DescribeWeight("resident", "").value().info.version,
                version);
      EXPECT_THAT(FetchElements(*weights, "evicted"),
                  StartsWith("UNAVAILABLE"));
      for (const absl::Status& status :
           {weights->DescribeWeight("evicted", "").status(),
            weights->DescribeWeight("resident", "", "newer version").status(),
            PutVector(*weights, "resident", "new").status(),
            weights->DeleteWeight("resident").status()}) {
        EXPECT_THAT(status, StatusIs(Code::kUnavailable, layout_.root()));
      }
      EXPECT_EQ(weights->ListWeights("", "", 9).ok(),
                path == layout_.versions());
      EXPECT_EQ(weights->stats().corrupt_count, 0);
      fs::remove(path);
      fs::rename(backup_, path);
    }
  }
  EXPECT_EQ(weights->stats().load_count, 1);
  EXPECT_EQ(FetchElements(*weights, "evicted"), "other");
}

TEST_F(RecoveryTest, CorruptEntryIsCountedRetainsVersionsAndIsRepairedByPut) {
  const std::string path = GetEntryPath("w");
  const std::function<void()> kCorruptions[] = {
      [&] { fs::resize_file(path, 0); },
      [&] { fs::resize_file(path, 1 << 20); },
      [&] { std::ofstream(path) << "\xff\n\xfe\n"; },
      [&] { std::fstream(path).seekp(6).put('3'); },  // The format tag.
      [&] { fs::remove(path), fs::create_directory(path); },
      [&] { fs::remove(path), mkfifo(path.c_str(), 0600); },
  };
  for (const auto& corrupt_entry : kCorruptions) {
    SCOPED_TRACE(&corrupt_entry - kCorruptions);
    fs::remove_all(layout_.root());
    ASSERT_TRUE(PutVector(*OpenReplica(), "w", "old").ok());
    ASSERT_TRUE(PutVector(*OpenReplica(), "w", "new").ok());
    corrupt_entry();

    const auto weights = OpenReplica();
    EXPECT_EQ(weights->stats().corrupt_count, 1);
    EXPECT_THAT(FetchElements(*weights, "w"), StartsWith("DATA_LOSS"));
    CollectAfterGracePeriod(*weights);
    weights->PruneFiles(PruneMode::kRemove).IgnoreError();
    EXPECT_EQ(CountVersions(), 2);
    EXPECT_EQ(weights->stats().corrupt_count, 1);
    EXPECT_THAT(PutVector(*weights, "w", "x", OverwritePolicy::kKeep).status(),
                StatusIs(Code::kAlreadyExists, "\"w\""));

    ASSERT_TRUE(PutVector(*weights, "w", "repaired").ok());
    EXPECT_EQ(weights->stats().corrupt_count, 0);
    EXPECT_EQ(FetchElements(*weights, "w"), "repaired");
    CollectAfterGracePeriod(*weights);
    EXPECT_EQ(CountVersions(), 1);
  }
}

TEST_F(RecoveryTest, ListDetectsCorruptEntryAndNonOverwritingPutRepairsIt) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "data");
  ASSERT_THAT(weights->ListWeights("", "", 9)->weights, SizeIs(1));
  fs::resize_file(GetEntryPath("w"), 9);
  EXPECT_THAT(weights->ListWeights("", "", 9)->weights, IsEmpty());
  EXPECT_EQ(weights->stats().corrupt_count, 1);
  ASSERT_TRUE(PutVector(*weights, "w", "data", OverwritePolicy::kKeep).ok());
  EXPECT_THAT(weights->ListWeights("", "", 9)->weights, SizeIs(1));
}

TEST_F(RecoveryTest, PruneRetainsVersionsThatMisplacedEntryMayReferTo) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "data");
  fs::rename(GetEntryPath("w"), layout_.names() + "/renamed");
  EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).value(), IsEmpty());
  EXPECT_EQ(weights->stats().corrupt_count, 1);

  fs::create_directory(layout_.names() + "/nested");
  fs::rename(layout_.names() + "/renamed", layout_.names() + "/nested/entry");
  EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).status(),
              StatusIs(Code::kFailedPrecondition, "nested"));
  EXPECT_EQ(CountVersions(), 1);
}

TEST_F(RecoveryTest, LaterFormatEntryIsNeitherServedNorCollected) {
  const auto weights = OpenReplica();
  PutOldWeight(*weights, "w", "old");
  PutOldWeight(*weights, "w", "stale");
  ASSERT_EQ(FetchElements(*weights, "w"), "stale");
  const std::string body = "gemmd 2\nw\nfields of that format\n";
  std::ofstream(GetEntryPath("w"))
      << body << Hasher(body).GetHexDigest() << "\n";

  weights->RefreshCache();
  EXPECT_THAT(StartFetch(*weights, {"w", "", WeightUse::kEpilogueOperand})
                  .get()
                  .status(),
              StatusIs(Code::kFailedPrecondition, "upgrade the daemon"));
  CollectAfterGracePeriod(*weights);
  EXPECT_THAT(weights->PruneFiles(PruneMode::kRemove).value(), IsEmpty());
  EXPECT_EQ(CountVersions(), 2);
  EXPECT_EQ(weights->stats().corrupt_count, 0);
}

TEST(ParseEntry, MutatedEntryIsCorruptOrRoundTrips) {
  const std::string key = HashWeightName("w");
  const std::string valid_text =
      SerializeEntry({"w", HashWeightName("v"), {DType::kBF16, {20, 3}}});
  std::mt19937 random(3);
  for (int iteration = 0; iteration < 20'000; ++iteration) {
    std::string text = valid_text;
    for (int edit_count = 1 + random() % 3; edit_count > 0; --edit_count) {
      const char byte = random() % 2 ? "\n -09"[random() % 5] : random();
      text.replace(random() % text.size(), random() % 3, random() % 3, byte);
    }
    const absl::StatusOr<WeightInfo> entry = ParseEntry(key, text);
    if (entry.ok()) {
      ASSERT_EQ(SerializeEntry(*entry), text);
      ASSERT_EQ(entry->name, "w");
    } else {
      ASSERT_EQ(entry.status().code(), Code::kDataLoss) << text;
    }
  }
}

TEST_F(RecoveryTest, PutReclaimsOnlyAbandonedUploads) {
  const auto weights = OpenReplica();
  const auto live_upload =
      weights->BeginPut("live", MakeVectorSpec("data")).value();
  const auto get_upload_path = [&](const char* seed) {
    return layout_.uploads() + "/" + HashWeightName(seed) + ".part";
  };
  std::ofstream(get_upload_path("abandoned")) << "data";
  std::ofstream(get_upload_path("not yet locked")).flush();
  std::ofstream(layout_.uploads() + "/unrelated.part") << "data";

  PutOldWeight(*weights, "w", "data");
  EXPECT_FALSE(fs::exists(get_upload_path("abandoned")));
  EXPECT_THAT(*ListDirectory(layout_.uploads()), SizeIs(3));
  ASSERT_TRUE(live_upload->Append("data").ok());
  EXPECT_TRUE(weights->FinishPut(*live_upload, OverwritePolicy::kReplace).ok());
}

TEST_F(RecoveryTest, FullDiskFailsPutAndAllowsDelete) {
  const struct {
    const char* description;
    bool has_tombstones_directory;
    int free_inode_count;
    size_t expected_version_count;  // During the grace period.
  } kTestCases[] = {{"no free block", true, 4, 1},
                    {"no inode for a put's tombstone", true, 2, 1},
                    {"no free inode", true, 0, 1},
                    {"no inode for tombstones/", false, 0, 0}};
  for (const auto& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    const TmpfsMount mount(temporary_directory_.root(), "size=1m,nr_inodes=32");
    if (!mount.is_mounted()) GTEST_SKIP() << "mount requires CAP_SYS_ADMIN";
    const auto weights = OpenReplica();
    PutOldWeight(*weights, "w", "old");
    if (!test_case.has_tombstones_directory) fs::remove(layout_.tombstones());
    const auto get_filler_path = [&](int index) {
      return temporary_directory_.GetPath(absl::StrCat("filler", index));
    };
    for (int i = 0; std::ofstream(get_filler_path(i)).good(); ++i) continue;
    for (int i = 1; i <= test_case.free_inode_count; ++i) {
      fs::remove(get_filler_path(i));
    }
    if (test_case.free_inode_count > 2) {
      std::ofstream(get_filler_path(0)) << std::string(1 << 20, 'x');
    }

    EXPECT_THAT(PutVector(*weights, "w", "new").status(),
                StatusIs(Code::kResourceExhausted, "is full"));
    EXPECT_EQ(FetchElements(*weights, "w"), "old");
    EXPECT_EQ(CountVersions(), 1);
    ASSERT_TRUE(weights->DeleteWeight("w").ok());
    EXPECT_EQ(CountVersions(), test_case.expected_version_count);
    CollectAfterGracePeriod(*weights);
    EXPECT_EQ(CountVersions(), 0);
  }
}

}  // namespace
}  // namespace gemmd
