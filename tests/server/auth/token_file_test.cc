#include "server/auth/token_file.h"

#include <filesystem>
#include <iterator>
#include <optional>
#include <random>
#include <string>

#include "gtest/gtest.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

constexpr std::optional<Role> kRevoked;
const std::string kToken = "0123456789abcdef";
const std::string kAdminLine = "deploy admin " + kToken + "\n";
const std::string kComputeLine = "deploy compute " + kToken + "\n";
const std::string kOtherLine = "other admin fedcba9876543210\n";
const std::string kByteOrderMark = "\xef\xbb\xbf";

class TokenFileTest : public testing::Test {
 protected:
  bool WriteAndReload(const std::string& text) {
    directory_.WriteFile("tokens", text);
    return file_.Reload().ok();
  }

  std::optional<Role> GetRole(const std::string& token = kToken) const {
    const Principal* principal =
        file_.tokens().FindPrincipal("Bearer " + token);
    return principal == nullptr ? kRevoked : principal->role;
  }

  const TemporaryDirectory directory_;
  TokenFile file_{directory_.GetPath("tokens")};
};

TEST_F(TokenFileTest, InvalidFileReducesAccessAtSecondIdenticalRead) {
  const struct {
    const char* description;
    std::string text;
    std::optional<Role> expected_role;
  } kTestCases[] = {
      {"empty file", "", kRevoked},
      {"last token commented out", "# " + kAdminLine, kRevoked},
      {"comment without a space", "#" + kAdminLine, kRevoked},
      {"BOM before a comment", "\n" + kByteOrderMark + "#" + kAdminLine,
       kRevoked},
      {"removed, with a malformed line", kOtherLine + "typo\n", kRevoked},
      {"removed, with a duplicate", kOtherLine + kOtherLine, kRevoked},
      {"unknown role", "deploy disabled " + kToken, kRevoked},
      {"removed from an oversized file",
       kOtherLine + std::string(TokenFile::kMaxFileBytes, '\n'), kRevoked},
      {"lowered, with a malformed line", "typo\n" + kComputeLine,
       Role::kCompute},
      {"duplicate with a lower role last", kAdminLine + kComputeLine,
       Role::kCompute},
      {"duplicate with a lower role first", kComputeLine + kAdminLine,
       Role::kCompute},
      {"kept, with a malformed line", "typo\n" + kAdminLine, Role::kAdmin},
      {"kept, with a BOM, CRLF and a malformed line",
       kByteOrderMark + "deploy admin " + kToken + "\r\ntypo\r\n",
       Role::kAdmin},
  };
  for (const auto& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    ASSERT_TRUE(WriteAndReload(kAdminLine));
    EXPECT_FALSE(WriteAndReload(test_case.text));
    EXPECT_EQ(GetRole(), Role::kAdmin);
    EXPECT_FALSE(file_.Reload().ok());
    EXPECT_EQ(GetRole(), test_case.expected_role);
    EXPECT_EQ(GetRole("fedcba9876543210"), kRevoked);
  }
}

TEST_F(TokenFileTest, UnreadableFileKeepsTokensAndRestartsComparison) {
  ASSERT_TRUE(WriteAndReload(kAdminLine));
  EXPECT_FALSE(WriteAndReload(""));
  std::filesystem::remove(directory_.GetPath("tokens"));
  EXPECT_FALSE(file_.Reload().ok());
  EXPECT_FALSE(file_.Reload().ok());
  EXPECT_FALSE(WriteAndReload(""));
  EXPECT_EQ(GetRole(), Role::kAdmin);
}

TEST_F(TokenFileTest, RandomInvalidFilesNeverWidenAccess) {
  const std::string kFragments[] = {
      kAdminLine, kComputeLine, kOtherLine, kByteOrderMark,      kToken, "#",
      " ",        "\r",         "\n",       std::string(1, '\0')};
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 1000; ++iteration) {
    std::string text;
    for (auto count = random() % 5; count > 0; --count) {
      text += kFragments[random() % std::size(kFragments)];
    }
    SCOPED_TRACE(text);
    const std::optional<Role> previous_role = GetRole();
    const bool is_valid = WriteAndReload(text);
    EXPECT_EQ(file_.Reload().ok(), is_valid);
    EXPECT_TRUE(is_valid || GetRole() <= previous_role);
    EXPECT_TRUE(text.contains(kToken) || GetRole() == kRevoked);
    EXPECT_TRUE(text.contains(kAdminLine) || GetRole() != Role::kAdmin);
  }
}

}  // namespace
}  // namespace gemmd
