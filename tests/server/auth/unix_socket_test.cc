#include "server/auth/unix_socket.h"

#include <random>
#include <string>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

using ::testing::HasSubstr;

TEST(ParseUnixSocketAddress, DistinguishesUnixFromTcpAddresses) {
  EXPECT_EQ(ParseUnixSocketAddress("unix:a:1"), UnixSocketAddress{"a:1"});
  EXPECT_EQ(ParseUnixSocketAddress("unix:%zz%4"), UnixSocketAddress{"%zz%4"});
  for (const char* listen : {"", "unix", "unixhost:1", "dns:///localhost:1"}) {
    EXPECT_EQ(ParseUnixSocketAddress(listen), std::nullopt) << listen;
  }
}

TEST(ParseUnixSocketAddress, DecodesRandomPercentEncodedNames) {
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 1000; ++iteration) {
    std::string name;
    std::string listen = "unix-abstract:";
    for (auto count = random() % 12; count > 0; --count) {
      const auto byte = static_cast<unsigned char>(random());
      name += static_cast<char>(byte);
      listen += byte == '%' || random() % 2 == 0
                    ? absl::StrFormat("%%%02x", byte)
                    : std::string(1, name.back());
    }
    EXPECT_EQ(ParseUnixSocketAddress(listen), (UnixSocketAddress{name, true}));
  }
}

TEST(LockUnixSocket, IsExclusiveBeforeSocketIsBound) {
  const TemporaryDirectory directory;
  const std::string listen = "unix:" + directory.GetPath("socket");
  {
    const auto lock = LockUnixSocket(listen);
    ASSERT_TRUE(lock.ok()) << lock.status();
    EXPECT_THAT(LockUnixSocket(listen).status().ToString(),
                HasSubstr("in use"));
  }
  EXPECT_TRUE(LockUnixSocket(listen).ok());
}

TEST(LockUnixSocket, RejectsEmptyAndOverlongPaths) {
  for (const size_t length : {0, 108}) {
    EXPECT_THAT(
        LockUnixSocket("unix:" + std::string(length, 'x')).status().ToString(),
        HasSubstr("expected 1 to 107"));
  }
}

}  // namespace
}  // namespace gemmd
