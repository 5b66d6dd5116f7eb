#include <gmock/gmock.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cpp/client.h"
#include "common/base/file.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/create_channel.h"
#include "tests/support/daemon.h"
#include "tests/support/tmpfs_mount.h"

namespace gemmd::e2e {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr int64_t kK = 256;

// An f32 matrix whose elements all equal `value`.
struct ConstantMatrix {
  ConstantMatrix(const Dims& dims, float value)
      : values(GetElementCount(dims), value),
        view{{DType::kF32, dims}, values.data()} {}

  std::vector<float> values;
  TensorView view;
};

// A daemon and a client connected to it.
struct Replica {
  explicit Replica(std::vector<std::string> flags)
      : daemon(Daemon::Start(std::move(flags)).value()),
        client(client::Client::Create({.server = daemon->address()}).value()) {}

  absl::StatusOr<client::WeightInfo> PutConstant(const std::string& name,
                                                 float value, int64_t n = 64) {
    return client.Put(name, ConstantMatrix({kK, n}, value).view);
  }

  // Returns the constant value of a weight as computed by a matmul, "mixed" if
  // the result is not constant, or the error.
  std::string ComputeWeightValue(const std::string& name,
                                 int64_t row_count = 1) {
    const ConstantMatrix a({row_count, kK}, 1.0F / kK);
    const auto result =
        client.Matmul({.a = a.view, .b = client::WeightRef{name}});
    if (!result.ok()) return result.status().ToString();
    const auto* d = reinterpret_cast<const float*>(result->d.data());
    const int64_t count = GetElementCount(result->d.spec().dims);
    return std::count(d, d + count, d[0]) == count ? absl::StrFormat("%g", d[0])
                                                   : "mixed";
  }

  std::unique_ptr<Daemon> daemon;
  client::Client client;
};

std::unique_ptr<v1::Gemm::Stub> CreateStub(const Daemon& daemon) {
  return v1::Gemm::NewStub(grpc::CreateChannel(
      daemon.address(), grpc::InsecureChannelCredentials()));
}

// A put that has sent 4 of its `size_bytes`.
struct PartialPut {
  PartialPut(const Daemon& daemon, const std::string& name,
             int64_t size_bytes = 8)
      : stub(CreateStub(daemon)), writer(stub->PutWeight(&context, &response)) {
    request.set_name(name);
    request.set_dtype(v1::DTYPE_I8);
    request.add_dims(size_bytes / 8);
    request.add_dims(8);
    request.set_data("data");
    writer->Write(request);
  }

  std::unique_ptr<v1::Gemm::Stub> stub;
  grpc::ClientContext context;
  v1::PutWeightRequest request;
  v1::PutWeightResponse response;
  std::unique_ptr<grpc::ClientWriter<v1::PutWeightRequest>> writer;
};

class StoredWeightsTest : public testing::Test {
 protected:
  Replica StartReplica(std::vector<std::string> flags = {}) const {
    flags.insert(flags.end(), {"--weights-dir", temporary_directory_.root()});
    return Replica(std::move(flags));
  }

  bool WaitForFileCount(const std::string& directory, size_t file_count) const {
    return WaitUntil([&] {
      return ListDirectory(temporary_directory_.GetPath(directory))->size() ==
             file_count;
    });
  }

  const TemporaryDirectory temporary_directory_;
};

TEST_F(StoredWeightsTest, KillPreservesOnlyAcknowledgedPuts) {
  std::vector<uint16_t> bits(1300 * 1001);  // Several chunks, NaN included.
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = i * 40503;
  const TensorView weight = {{DType::kBF16, {1300, 1001}}, bits.data()};
  Replica killed_replica = StartReplica();
  const std::string version =
      killed_replica.client.Put("w", weight).value().version;
  const PartialPut interrupted_put(*killed_replica.daemon, "w");
  ASSERT_TRUE(WaitForFileCount("uploads", 1));
  Replica live_replica = StartReplica();
  PartialPut live_put(*live_replica.daemon, "other");
  ASSERT_TRUE(WaitForFileCount("uploads", 2));
  killed_replica.daemon->process().SendSignal(SIGKILL);
  killed_replica.daemon->process().WaitForExit();

  Replica restarted = StartReplica();
  const client::Weight downloaded = restarted.client.Get({"w"}).value();
  EXPECT_EQ(downloaded.info.version, version);
  ASSERT_EQ(downloaded.info.spec, weight.spec);
  EXPECT_EQ(std::memcmp(downloaded.tensor.data(), bits.data(), 2 * bits.size()),
            0);

  EXPECT_TRUE(WaitForFileCount("uploads", 1));
  live_put.writer->WriteLast(live_put.request, {});
  EXPECT_TRUE(live_put.writer->Finish().ok());
  EXPECT_TRUE(restarted.client.Get({"other"}).ok());
}

TEST_F(StoredWeightsTest, CancelledOrTruncatedPutHasNoEffect) {
  Replica replica = StartReplica();
  ASSERT_TRUE(replica.PutConstant("w", 1).ok());
  PartialPut cancelled(*replica.daemon, "w");
  ASSERT_TRUE(WaitForFileCount("uploads", 1));
  cancelled.context.TryCancel();
  EXPECT_TRUE(WaitForFileCount("uploads", 0));

  PartialPut truncated_put(*replica.daemon, "w");
  truncated_put.writer->WritesDone();
  EXPECT_THAT(truncated_put.writer->Finish().error_message(),
              HasSubstr("data has 4 bytes"));
  EXPECT_EQ(replica.ComputeWeightValue("w"), "1");
}

TEST_F(StoredWeightsTest, FullDiskFailsPutAndPreservesOldVersion) {
  Replica replica = StartReplica();
  ASSERT_TRUE(replica.PutConstant("w", 1).ok());
  // Unlike mounting a small file system, this requires no privilege.
  const rlimit file_size_limit = {1 << 20, 1 << 20};
  ASSERT_EQ(prlimit(replica.daemon->process().pid(), RLIMIT_FSIZE,
                    &file_size_limit, nullptr),
            0);
  EXPECT_THAT(replica.PutConstant("w", 2, /*n=*/4096).status().ToString(),
              AllOf(StartsWith("RESOURCE_EXHAUSTED"), HasSubstr("is full")));
  EXPECT_EQ(replica.ComputeWeightValue("w"), "1");
  EXPECT_TRUE(replica.PutConstant("w", 3).ok());
}

TEST_F(StoredWeightsTest, RetryAfterKillReclaimsSpaceOfAbandonedUpload) {
  const TmpfsMount mount(temporary_directory_.root(), "size=20m");
  if (!mount.is_mounted()) GTEST_SKIP() << "mount requires CAP_SYS_ADMIN";
  Replica live_replica = StartReplica();
  Replica killed_replica = StartReplica();
  const PartialPut interrupted_put(*killed_replica.daemon, "w",
                                   /*size_bytes=*/12 << 20);
  ASSERT_TRUE(WaitUntil([&] {
    return fs::space(temporary_directory_.root()).available <= (8 << 20);
  }));
  ASSERT_THAT(
      live_replica.PutConstant("w", 1, /*n=*/12 << 10).status().ToString(),
      StartsWith("RESOURCE_EXHAUSTED"));
  killed_replica.daemon->process().SendSignal(SIGKILL);
  killed_replica.daemon->process().WaitForExit();

  EXPECT_TRUE(live_replica.PutConstant("w", 1, /*n=*/12 << 10).ok());
  EXPECT_THAT(live_replica.daemon->process().ReadStderr(),
              HasSubstr("removed " + temporary_directory_.GetPath("uploads")));
}

TEST_F(StoredWeightsTest, UnreadableNamesDirectoryFailsOnlyNonResidentWeights) {
  // Without these capabilities, permissions also apply to a root child process.
  std::jthread([&] {
    prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
    prctl(PR_CAPBSET_DROP, CAP_DAC_READ_SEARCH);
    Replica replica = StartReplica();
    ASSERT_TRUE(replica.PutConstant("resident", 1).ok());
    ASSERT_TRUE(replica.PutConstant("other", 2).ok());
    ASSERT_EQ(replica.ComputeWeightValue("resident"), "1");
    const auto wait_for_outage_metric = [&](double expected) {
      return WaitUntil([&] {
        return replica.daemon->GetMetric("gemmd_weights_store_unavailable") ==
               expected;
      });
    };

    fs::permissions(temporary_directory_.GetPath("names"), fs::perms::none);
    EXPECT_TRUE(wait_for_outage_metric(1));
    EXPECT_EQ(replica.ComputeWeightValue("resident"), "1");
    EXPECT_EQ(replica.ComputeWeightValue("resident", /*row_count=*/12'000),
              "1");
    v1::MatmulRequest request;
    request.mutable_a()->set_dtype(v1::DTYPE_F32);
    request.mutable_a()->add_dims(kK);
    request.mutable_a()->set_data(std::string(kK * sizeof(float), '\0'));
    request.mutable_b()->mutable_weight()->set_name("other");
    grpc::ClientContext context;
    v1::MatmulResponse response;
    EXPECT_EQ(CreateStub(*replica.daemon)
                  ->Matmul(&context, request, &response)
                  .error_code(),
              grpc::UNAVAILABLE);

    fs::permissions(temporary_directory_.GetPath("names"),
                    fs::perms::owner_all);
    EXPECT_TRUE(wait_for_outage_metric(0));
    EXPECT_EQ(replica.ComputeWeightValue("other"), "2");
    EXPECT_EQ(replica.daemon->GetMetric("gemmd_weight_cache_loads_total"), 2);
  }).join();
}

TEST_F(StoredWeightsTest, CorruptEntryIsLoggedCountedAndRepairedByPut) {
  ASSERT_TRUE(StartReplica().PutConstant("w", 1).ok());
  const fs::path entry =
      fs::directory_iterator(temporary_directory_.GetPath("names"))->path();
  fs::resize_file(entry, 12);
  Replica replica = StartReplica();
  EXPECT_EQ(replica.daemon->GetMetric("gemmd_weights_damaged"), 1);
  EXPECT_THAT(replica.daemon->process().ReadStderr(),
              AllOf(HasSubstr(entry.filename()), HasSubstr("is corrupt")));
  ASSERT_TRUE(replica.PutConstant("w", 2).ok());
  EXPECT_EQ(replica.daemon->GetMetric("gemmd_weights_damaged"), 0);
  EXPECT_EQ(replica.ComputeWeightValue("w"), "2");
}

TEST_F(StoredWeightsTest, UnreferencedFileIsReportedAndRemovedOnlyByPrune) {
  ASSERT_TRUE(StartReplica().PutConstant("lost", 1).ok());
  const std::string path =
      "versions/" +
      ListDirectory(temporary_directory_.GetPath("versions"))->front();
  fs::remove_all(temporary_directory_.GetPath("names"));
  Replica replica = StartReplica({"--weights-grace", "0"});
  const auto run_prune = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(),
                 {GetBinaryPath("gemmctl"), "--server",
                  replica.daemon->address(), "weights", "prune"});
    Process gemmctl(flags);
    const std::string first_line = gemmctl.ReadLine().value_or("");
    return gemmctl.WaitForExit() == 0 ? first_line : gemmctl.ReadStderr();
  };
  EXPECT_THAT(run_prune({}), HasSubstr("FAILED_PRECONDITION"));

  fs::create_directory(temporary_directory_.GetPath("names"));
  const std::string deleted_version =
      replica.PutConstant("deleted", 2).value().version;
  ASSERT_TRUE(replica.client.Delete("deleted").ok());
  ASSERT_TRUE(WaitForFileCount("versions", 1));
  EXPECT_THAT(run_prune({"--dry-run"}), StartsWith(path));
  EXPECT_EQ(replica.daemon->GetMetric("gemmd_weights_unreferenced_bytes"),
            fs::file_size(temporary_directory_.GetPath(path)));

  EXPECT_THAT(run_prune({}), StartsWith(path));
  EXPECT_TRUE(fs::is_empty(temporary_directory_.GetPath("versions")));
  EXPECT_EQ(replica.daemon->GetMetric("gemmd_weights_unreferenced_files"), 0);
  EXPECT_THAT(replica.daemon->process().ReadStderr(),
              AllOf(HasSubstr("is unreferenced"),
                    HasSubstr("removed " + temporary_directory_.GetPath(
                                               "versions/" + deleted_version)),
                    HasSubstr("removed " + temporary_directory_.GetPath(path)),
                    HasSubstr("prune dry_run=false files=1")));
}

TEST_F(StoredWeightsTest, DaemonRaisesOpenFileLimitToHardLimit) {
  rlimit test_limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &test_limit), 0);
  rlimit daemon_limit = {256, test_limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &daemon_limit), 0);
  const Replica replica = StartReplica();
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &test_limit), 0);
  ASSERT_EQ(prlimit(replica.daemon->process().pid(), RLIMIT_NOFILE, nullptr,
                    &daemon_limit),
            0);
  EXPECT_EQ(daemon_limit.rlim_cur, test_limit.rlim_max);
}

TEST_F(StoredWeightsTest, ReadOnlyDirectoryServesReadsAndRejectsWrites) {
  ASSERT_TRUE(StartReplica().PutConstant("w", 1).ok());
  const auto set_writable = [&](fs::perm_options operation) {
    for (const auto& entry :
         fs::directory_iterator(temporary_directory_.root())) {
      fs::permissions(entry, fs::perms::owner_write | fs::perms::group_write,
                      operation);
    }
  };
  set_writable(fs::perm_options::remove);
  // Without the capability, permissions also apply to a root child process.
  std::jthread([&] {
    prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
    Replica replica = StartReplica();
    EXPECT_EQ(replica.ComputeWeightValue("w"), "1");
    const std::vector errors = {replica.PutConstant("w", 2).status().ToString(),
                                replica.client.Delete("w").ToString()};
    EXPECT_THAT(errors, Each(AllOf(StartsWith("FAILED_PRECONDITION"),
                                   HasSubstr("read-only"))));
  }).join();
  set_writable(fs::perm_options::add);
}

TEST_F(StoredWeightsTest, CorruptWeightIsReportedAndNotServed) {
  Replica replica = StartReplica();
  ASSERT_TRUE(replica.PutConstant("corrupt", 1).ok());
  std::fstream(
      fs::directory_iterator(temporary_directory_.GetPath("versions"))->path())
      .seekp(5000)
      .put('x');
  ASSERT_TRUE(replica.PutConstant("intact", 2).ok());
  EXPECT_TRUE(absl::IsDataLoss(replica.client.Get({"corrupt"}).status()));
  EXPECT_THAT(replica.ComputeWeightValue("corrupt"), StartsWith("DATA_LOSS"));
  EXPECT_EQ(replica.ComputeWeightValue("intact"), "2");
  EXPECT_EQ(replica.daemon->GetMetric("gemmd_weights_damaged"), 1);
  EXPECT_THAT(replica.daemon->process().ReadStderr(),
              HasSubstr("\"corrupt\" is corrupt"));
}

TEST_F(StoredWeightsTest, RangeReadIsVerifiedByDaemonOrClient) {
  Replica replica = StartReplica();
  ASSERT_TRUE(replica.PutConstant("corrupt", 1, /*n=*/20'000).ok());
  std::fstream(
      fs::directory_iterator(temporary_directory_.GetPath("versions"))->path())
      .seekp(20'000'000)
      .put('x');
  const auto get_first_byte = [&](bool skip_check) {
    const auto stub = CreateStub(*replica.daemon);
    v1::GetWeightRequest request;
    request.mutable_weight()->set_name("corrupt");
    request.set_max_bytes(1);
    request.set_skip_check(skip_check);
    grpc::ClientContext context;
    const auto reader = stub->GetWeight(&context, request);
    for (v1::GetWeightResponse reply; reader->Read(&reply);) continue;
    return reader->Finish().error_code();
  };

  EXPECT_EQ(get_first_byte(/*skip_check=*/true), grpc::OK);
  EXPECT_THAT(replica.client.Get({"corrupt"}).status().ToString(),
              AllOf(StartsWith("DATA_LOSS"), HasSubstr("put it again")));
  replica = StartReplica();  // Has no corruption record.
  EXPECT_EQ(get_first_byte(/*skip_check=*/false), grpc::DATA_LOSS);
}

TEST_F(StoredWeightsTest, ReplicaObservesWritesOfOtherReplica) {
  Replica first_replica = StartReplica();
  Replica second_replica = StartReplica();
  ASSERT_TRUE(second_replica.PutConstant("w", 1).ok());
  EXPECT_EQ(first_replica.ComputeWeightValue("w"), "1");
  ASSERT_TRUE(second_replica.PutConstant("w", 2).ok());
  EXPECT_TRUE(
      WaitUntil([&] { return first_replica.ComputeWeightValue("w") == "2"; }));

  first_replica.client =
      client::Client::Create(
          {.server = "ipv4:" + first_replica.daemon->address() + "," +
                     second_replica.daemon->address()})
          .value();
  for (int value = 3; value < 9; ++value) {
    ASSERT_TRUE(first_replica.PutConstant("w", value).ok());
    for (int call = 0; call < 4; ++call) {
      EXPECT_EQ(first_replica.ComputeWeightValue("w", /*row_count=*/3000),
                std::to_string(value));
    }
  }

  ASSERT_TRUE(second_replica.client.Delete("w").ok());
  for (Replica* replica : {&first_replica, &second_replica}) {
    EXPECT_TRUE(WaitUntil([&] {
      return replica->daemon->GetMetric("gemmd_weight_cache_used_bytes") == 0;
    }));
  }
  EXPECT_THAT(first_replica.ComputeWeightValue("w"), StartsWith("NOT_FOUND"));
}

TEST_F(StoredWeightsTest,
       ChunkedCallUsesOneVersionUnderReplacementAndEviction) {
  Replica replica = StartReplica({"--weight-cache-bytes", "200KiB"});
  Replica writer = StartReplica();
  const std::string names[] = {"a", "b", "c", "d"};  // The cache fits three.
  for (const std::string& name : names)
    ASSERT_TRUE(writer.PutConstant(name, 1).ok());
  const std::jthread writer_thread([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) {
      ASSERT_TRUE(writer.PutConstant(names[i % 4], 1 + i % 3).ok());
    }
  });
  for (int call = 0; call < 24; ++call) {
    EXPECT_THAT(replica.ComputeWeightValue(names[call % 4], /*row_count=*/6000),
                testing::AnyOf("1", "2", "3"));
  }
  EXPECT_GT(replica.daemon->GetMetric("gemmd_weight_cache_loads_total"), 4);
}

TEST_F(StoredWeightsTest, ListsAndServesTenThousandCheckpointWeights) {
  constexpr int kCount = 10'000;
  std::string header =
      R"({"steps":{"dtype":"I64","shape":[0],"data_offsets":[0,0]})";
  std::vector<float> elements;
  for (int i = 0; i < kCount; ++i) {
    absl::StrAppendFormat(
        &header, R"(,"%d":{"dtype":"F32","shape":[%d],"data_offsets":[%d,%d]})",
        i, kK, i * kK * 4, (i + 1) * kK * 4);
    elements.resize(elements.size() + kK, i);
  }
  const uint64_t length = header.append("}").size();
  const std::string path = temporary_directory_.WriteFile(
      "model.safetensors",
      std::string(reinterpret_cast<const char*>(&length), 8) + header +
          std::string(reinterpret_cast<const char*>(elements.data()),
                      4 * elements.size()));

  Replica replica = StartReplica({"--load", "m/=" + path});
  EXPECT_EQ(replica.client.List("m/").value().size(), kCount);
  for (int i = 0; i < kCount; i += 99) {
    EXPECT_EQ(replica.ComputeWeightValue("m/" + std::to_string(i)),
              std::to_string(i));
  }
  EXPECT_GT(replica.daemon->GetMetric("gemmd_kernel_duration_seconds_count",
                                      R"(stage="pack")"),
            100);
  EXPECT_THAT(replica.daemon->process().ReadStderr(),
              HasSubstr("skipped \"steps\""));
}

}  // namespace
}  // namespace gemmd::e2e
