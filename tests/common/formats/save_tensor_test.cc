// Tests of SaveTensor() on an existing file.

#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "common/formats/tensor_file.h"
#include "gmock/gmock.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

class SaveTensorTest : public testing::Test {
 protected:
  ~SaveTensorTest() override { chmod(directory_path_.c_str(), 0700); }

  // Saves on a thread without capabilities, so that permissions apply to root.
  static std::string SaveUnprivileged(const std::string& path) {
    absl::Status status;
    std::jthread([&] {
      __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
      __user_cap_data_struct no_capabilities[_LINUX_CAPABILITY_U32S_3] = {};
      ASSERT_EQ(syscall(SYS_capset, &header, no_capabilities), 0);
      status = SaveTensor(path, "", {{DType::kI8, {3}}, "new"});
    }).join();
    return status.ToString();
  }

  std::string ReadCurrentFile() const {
    return ReadFile(path_, 1 << 20).value();
  }

  // Returns the current contents of the inode that `path_` had at the start.
  std::string ReadOriginalInode() const {
    return original_file_.ReadHead(1 << 20).value();
  }

  const TemporaryDirectory directory_;
  const std::string directory_path_ = directory_.root();
  const std::string old_contents_ =
      std::string(1000, 'o');  // Longer than the new file.
  const std::string path_ = directory_.WriteFile("d.npy", old_contents_);
  const File original_file_ = File::Open(path_).value();
};

TEST_F(SaveTensorTest, RegularFileIsReplacedAndKeepsPermissions) {
  chmod(path_.c_str(), 0604);
  EXPECT_EQ(SaveUnprivileged(path_), "OK");
  EXPECT_THAT(ReadCurrentFile(), EndsWith("new"));
  EXPECT_EQ(ReadOriginalInode(), old_contents_);
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms{0604});
}

TEST_F(SaveTensorTest, ReadOnlyDirectoryAllowsOnlyInPlaceWrite) {
  chmod(directory_path_.c_str(), 0500);
  EXPECT_EQ(SaveUnprivileged(path_), "OK");
  EXPECT_THAT(ReadOriginalInode(), EndsWith("new"));
  EXPECT_THAT(SaveUnprivileged(directory_.GetPath("e.npy")),
              HasSubstr("missing or read-only"));
}

TEST_F(SaveTensorTest, SymlinkTargetIsOverwritten) {
  fs::create_symlink(path_, directory_.GetPath("link"));
  EXPECT_EQ(SaveUnprivileged(directory_.GetPath("link")), "OK");
  EXPECT_THAT(ReadOriginalInode(), EndsWith("new"));
}

TEST_F(SaveTensorTest, FailedRenameFallsBackToInPlaceWrite) {
  chmod(path_.c_str(), 0666);
  chmod(directory_path_.c_str(), 01777);  // Sticky.
  if (getuid() != 0 || chown(path_.c_str(), 1, 1) != 0 ||
      chown(directory_path_.c_str(), 1, 1) != 0) {
    GTEST_SKIP() << "chown() to another user requires root";
  }
  EXPECT_EQ(SaveUnprivileged(path_), "OK");
  EXPECT_THAT(ReadOriginalInode(), EndsWith("new"));
  EXPECT_THAT(ListDirectory(directory_path_).value(), ElementsAre("d.npy"));
}

TEST_F(SaveTensorTest, ReadOnlyFileOrDirectoryIsRejected) {
  chmod(path_.c_str(), 0400);
  EXPECT_THAT(SaveUnprivileged(path_), HasSubstr("d.npy is read-only"));
  EXPECT_EQ(ReadCurrentFile(), old_contents_);
  EXPECT_THAT(SaveUnprivileged(directory_path_),
              HasSubstr("a directory; specify another file"));
}

}  // namespace
}  // namespace gemmd
