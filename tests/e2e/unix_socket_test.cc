// Ownership of a Unix socket that --listen names.

#include <csignal>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class UnixSocketTest : public testing::Test {
 protected:
  static void ExpectStartupRejected(const std::string& listen) {
    EXPECT_THAT(Daemon::Start({"--listen", listen}).status().ToString(),
                AllOf(HasSubstr("exit status 1"), HasSubstr("is in use")))
        << listen;
  }

  static void ExpectServing(const std::string& target) {
    EXPECT_TRUE(IsOk(StubClient(target).Matmul(MakeOuterProductRequest(2048))))
        << target;
  }

  const TemporaryDirectory directory_;
  const std::string path_ = directory_.GetPath("socket");
  const std::string listen_ = "unix:" + path_;
};

TEST_F(UnixSocketTest, EveryAddressFormIsReportedAndExclusive) {
  std::filesystem::create_directory_symlink(directory_.root(),
                                            directory_.GetPath("link"));
  const std::vector<std::string> addresses = {
      listen_,
      "unix://" + path_,
      "unix:" + std::filesystem::relative(path_).string(),
      "unix:" + directory_.GetPath("link/socket"),
      "unix:" + directory_.GetPath("%73ocket"),
      "dns:///" + listen_};
  for (const std::string& address : addresses) {
    const auto daemon = StartDaemon({"--listen", address});
    EXPECT_EQ(daemon->address(), address);
    for (const std::string& other : addresses) ExpectStartupRejected(other);
    ExpectServing(listen_);
    EXPECT_EQ(daemon->Stop(), 0);
  }
}

TEST_F(UnixSocketTest, AbstractAddressIsReportedAndExclusive) {
  const std::string address = "unix-abstract:" + path_;
  const auto daemon = StartDaemon({"--listen", address});
  EXPECT_EQ(daemon->address(), address);
  ExpectStartupRejected(address);
  ExpectServing(address);
}

TEST_F(UnixSocketTest, ListenerWithoutLockFileIsDetected) {
  const auto daemon = StartDaemon({"--listen", listen_});
  ASSERT_TRUE(std::filesystem::remove(path_ + ".lock"));
  ExpectStartupRejected(listen_);
  ExpectServing(listen_);
}

TEST_F(UnixSocketTest, ExactlyOneConcurrentDaemonReusesStaleSocket) {
  const auto killed_daemon = StartDaemon({"--listen", listen_});
  killed_daemon->process().SendSignal(SIGKILL);
  killed_daemon->process().WaitForExit();
  ASSERT_TRUE(std::filesystem::is_socket(path_));

  std::vector<std::unique_ptr<Process>> daemons;
  while (daemons.size() < 4) {
    daemons.push_back(std::make_unique<Process>(std::vector<std::string>{
        GetBinaryPath("gemmd"), "--device=cpu", "--metrics-listen=127.0.0.1:0",
        "--weights-dir", directory_.GetPath("weights"), "--listen", listen_}));
  }
  int ready_count = 0;
  for (const auto& daemon : daemons) {
    if (daemon->ReadLine()) ++ready_count;
  }
  EXPECT_EQ(ready_count, 1);
  ExpectServing(listen_);
}

}  // namespace
}  // namespace gemmd::e2e
