#include <algorithm>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "tests/client/client_fixture.h"

namespace gemmd::client {
namespace {

using absl::StatusCode;
using e2e::Daemon;

std::vector<int8_t> MakeBytePattern(int64_t count) {
  std::vector<int8_t> bytes(count);
  for (int64_t i = 0; i < count; ++i) bytes[i] = static_cast<int8_t>(i % 251);
  return bytes;
}

TEST_F(ClientTest, GetReturnsAllBytesForAnyRangeCount) {
  for (const int64_t bytes : {0, 1, 8 << 20, (8 << 20) + 1, (48 << 20) + 7}) {
    const std::vector<int8_t> values =
        MakeBytePattern(bytes + 1);  // Never null.
    const TensorView tensor = {{DType::kI8, {bytes}}, values.data()};
    const std::string version = client_.Put("v", tensor).value().version;
    std::vector<double> reported_fractions = {0};
    const auto record_progress = [&](double fraction) {
      reported_fractions.push_back(fraction);
    };

    const Weight downloaded =
        client_.Get({"v"}, {.progress = record_progress}).value();

    EXPECT_TRUE(IsBitwiseEqual(downloaded.tensor.view(), tensor)) << bytes;
    EXPECT_EQ(downloaded.info.version, version);
    EXPECT_TRUE(
        std::is_sorted(reported_fractions.begin(), reported_fractions.end()))
        << "the download restarted";
    EXPECT_EQ(reported_fractions.back(), bytes > 0);
  }
}

TEST_F(ClientTest, GetReturnsOneVersionOrFailsOnConcurrentChange) {
  const std::vector<int8_t> values = MakeBytePattern(25 << 20);
  const TensorView tensor = {{DType::kI8, {25 << 20}}, values.data()};
  Client single_connection_client =
      Client::Create({.server = daemon_->address(), .connections = 1}).value();
  std::stop_source stop;
  const auto get_during = [&](const auto& event) {
    EXPECT_TRUE(client_.Put("v", tensor).ok());
    std::once_flag once;
    return single_connection_client.Get(
        {"v"}, {.stop = stop.get_token(),
                .progress = [&](double) { std::call_once(once, event); }});
  };

  const auto replaced =
      get_during([&] { client_.Put("v", w_.view()).value(); });
  EXPECT_TRUE(IsBitwiseEqual(replaced.value().tensor.view(), tensor));
  const auto deleted = get_during([&] { client_.Delete("v").IgnoreError(); });
  EXPECT_EQ(deleted.status().code(), StatusCode::kNotFound);
  const auto stopped = get_during([&] { stop.request_stop(); });
  EXPECT_EQ(stopped.status().code(), StatusCode::kCancelled);
}

TEST_F(ClientTest, GetReturnsNewVersionIfOldVersionIsGarbageCollected) {
  const TemporaryDirectory weights_directory;
  const auto daemon =
      Daemon::Start({"--weights-dir", weights_directory.root()}).value();
  Client single_connection_client =
      Client::Create({.server = daemon->address(), .connections = 1}).value();
  const std::vector<int8_t> values = MakeBytePattern(25 << 20);
  ASSERT_TRUE(single_connection_client
                  .Put("v", {{DType::kI8, {25 << 20}}, values.data()})
                  .ok());
  const std::filesystem::path old_file = *std::filesystem::directory_iterator(
      weights_directory.GetPath("versions"));
  const auto replace = [&](double) {
    if (!std::filesystem::exists(old_file)) return;
    EXPECT_TRUE(CreateClient(daemon->address()).Put("v", w_.view()).ok());
    std::filesystem::remove(old_file);  // Simulates garbage collection.
  };

  const auto downloaded =
      single_connection_client.Get({"v"}, {.progress = replace});

  EXPECT_TRUE(IsBitwiseEqual(downloaded.value().tensor.view(), w_.view()));
}

TEST_F(ReplicasTest, GetSucceedsAfterOneReplicaCrashes) {
  Client client = CreateClient(absl::StrCat("ipv4:", first_daemon_->address(),
                                            ",", second_daemon_->address()));
  const std::vector<int8_t> values = MakeBytePattern(64 << 20);
  const TensorView tensor = {{DType::kI8, {64 << 20}}, values.data()};
  ASSERT_TRUE(client.Put("v", tensor).ok());
  const auto kill_daemon = [&](double) {
    first_daemon_->process().SendSignal(SIGKILL);
  };
  const Weight downloaded =
      client.Get({"v"}, {.progress = kill_daemon}).value();
  EXPECT_TRUE(IsBitwiseEqual(downloaded.tensor.view(), tensor));
}

}  // namespace
}  // namespace gemmd::client
