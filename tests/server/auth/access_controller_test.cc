#include <gmock/gmock.h>

#include <string>

#include "server/auth/listen_security.h"
#include "server/auth/log_rate_limiter.h"
#include "server/auth/tokens.h"

namespace gemmd {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(TokenTable, FindsPrincipalOnlyForExactToken) {
  const auto [tokens, status] = TokenTable::Parse(
      "\xef\xbb\xbf# saved on Windows\r\n\r\n"
      "search\tcompute  0123456789abcdef\r\n"
      "deploy admin fedcba9876543210==");
  ASSERT_TRUE(status.ok()) << status;

  const Principal* search = tokens.FindPrincipal("Bearer 0123456789abcdef");
  ASSERT_NE(search, nullptr);
  EXPECT_EQ(search->name, "search");
  EXPECT_EQ(search->role, Role::kCompute);
  const Principal* deploy = tokens.FindPrincipal("bearer fedcba9876543210==");
  ASSERT_NE(deploy, nullptr);
  EXPECT_EQ(deploy->role, Role::kAdmin);

  for (const char* header :
       {"", "Bearer ", "0123456789abcdef", "Basic 0123456789abcdef",
        "Bearer 0123456789abcde", "Bearer 0123456789abcdef0",
        "Bearer 0123456789ABCDEF", "Bearer search"}) {
    EXPECT_EQ(tokens.FindPrincipal(header), nullptr) << header;
  }
}

TEST(TokenTable, ParseErrorOmitsTokenText) {
  const struct {
    const char* text;
    const char* expected_message;
  } kTestCases[] = {
      {"# nothing\n", "no token"},
      {"secretsecretsecret", "line 1 is not NAME ROLE TOKEN"},
      {"\nci secretsecretsecret admin", "line 2 is not NAME ROLE TOKEN"},
      {"ci admin secret", "line 1 needs a token of 16"},
      {"ci admin secretsecretsecret\xc3\xa9", "printable ASCII"},
      {"a admin secretsecretsecret\nb compute secretsecretsecret",
       "line 2 repeats"},
  };
  for (const auto& test_case : kTestCases) {
    const std::string error =
        TokenTable::Parse(test_case.text).status.ToString();
    EXPECT_THAT(error, HasSubstr(test_case.expected_message));
    EXPECT_THAT(error, Not(HasSubstr("secret")));
  }
}

TEST(ValidateListenSecurity, NonLoopbackAddressRequiresTlsAndAuthentication) {
  for (const char* listen :
       {"127.0.0.1:0", "127.8.0.1:1", "localhost:1", "[::1]:1",
        "unix:/run/gemmd", "unix:gemmd", "unix-abstract:gemmd"}) {
    EXPECT_TRUE(ValidateListenSecurity({}, listen).ok()) << listen;
  }
  for (const char* listen : {"0.0.0.0:1", "[::]:1", ":1", "10.0.0.1:1",
                             "127.0.0.1.example:1", "[::1]", "gpu:1"}) {
    SCOPED_TRACE(listen);
    EXPECT_THAT(ValidateListenSecurity({}, listen).ToString(),
                HasSubstr("--insecure"));
    EXPECT_FALSE(ValidateListenSecurity({"cert", "key"}, listen).ok());
    EXPECT_FALSE(ValidateListenSecurity({.token_file = "tokens"}, listen).ok());
    EXPECT_TRUE(ValidateListenSecurity({"cert", "key", "ca"}, listen).ok());
    EXPECT_TRUE(
        ValidateListenSecurity({"cert", "key", "", "tokens"}, listen).ok());
    EXPECT_TRUE(ValidateListenSecurity({.insecure = true}, listen).ok());
  }
}

TEST(ValidateListenSecurity, RejectsIncompleteTlsOptions) {
  for (const SecurityOptions& options :
       {SecurityOptions{"cert"}, {"", "key"}, {"", "", "ca"}}) {
    EXPECT_THAT(ValidateListenSecurity(options, "localhost:1").ToString(),
                HasSubstr("both --tls-cert and --tls-key"));
  }
}

TEST(LogRateLimiter, PermitsBurstAndCountsSuppressedLines) {
  const TimePoint start_time;
  LogRateLimiter limiter;
  for (int i = 0; i < LogRateLimiter::kBurstSize; ++i) {
    EXPECT_EQ(limiter.TryAcquire(start_time), 0);
  }
  for (int i = 0; i < 50; ++i) {
    EXPECT_EQ(limiter.TryAcquire(start_time), std::nullopt);
  }
  EXPECT_EQ(limiter.TryAcquire(start_time + absl::Seconds(1)), 50);
  EXPECT_EQ(limiter.TryAcquire(start_time + absl::Seconds(1)), std::nullopt);
}

}  // namespace
}  // namespace gemmd
