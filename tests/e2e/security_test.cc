#include <gmock/gmock.h>

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/client.h"
#include "common/base/file.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "inference/inference.pb.h"
#include "tests/support/certificate_authority.h"
#include "tests/support/daemon.h"

namespace gemmd::e2e {
namespace {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kComputeToken[] = "compute-secret-0123456789";
constexpr char kAdminToken[] = "admin-secret-0123456789";
constexpr char kStatusPath[] = "/gemmd.v1.Gemm/GetStatus";

std::string ReadText(const std::string& path) {
  return path.empty() ? "" : ReadFile(path, 1 << 20).value();
}

// Sends one empty message to a unary or streaming method, on a new connection.
grpc::StatusCode ProbeMethod(const Daemon& daemon, const std::string& path,
                             const std::string& token,
                             const std::shared_ptr<grpc::ChannelCredentials>&
                                 tls = grpc::InsecureChannelCredentials()) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel(daemon.address(), tls, arguments));
  grpc::ClientContext context;
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
  grpc::CompletionQueue queue;
  const grpc::Slice empty;
  grpc::ByteBuffer response;
  grpc::Status status;
  const auto call = stub.PrepareUnaryCall(&context, path,
                                          grpc::ByteBuffer(&empty, 1), &queue);
  call->StartCall();
  call->Finish(&response, &status, nullptr);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return status.error_code();
}

bool CanConnect(const Daemon& daemon, const TestCertificateAuthority& server_ca,
                const TestCertificateAuthority::Identity& client = {}) {
  return ProbeMethod(daemon, kStatusPath, "",
                     grpc::SslCredentials({ReadText(server_ca.cert()),
                                           ReadText(client.key),
                                           ReadText(client.cert)})) == grpc::OK;
}

std::vector<std::string> ListMethodPaths() {
  std::vector<std::string> paths = {
      "/grpc.health.v1.Health/Check", "/no.Such/Method",
      "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"};
  for (const auto* file : {v1::Tensor::descriptor()->file(),
                           inference::ModelConfig::descriptor()->file()}) {
    const auto& service = *file->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      paths.push_back("/" + std::string(service.full_name()) + "/" +
                      std::string(service.method(i)->name()));
    }
  }
  return paths;
}

class SecurityTest : public testing::Test {
 protected:
  std::string WriteTokens(const std::string& compute) const {
    return directory_.WriteFile(
        "tokens", absl::StrCat("search compute ", compute, "\ndeploy admin ",
                               kAdminToken));
  }

  // Copies `identity` to fixed paths, and returns the TLS flags for them.
  std::vector<std::string> InstallIdentity(
      const TestCertificateAuthority::Identity& identity) const {
    return {
        "--tls-cert", directory_.WriteFile("tls.crt", ReadText(identity.cert)),
        "--tls-key", directory_.WriteFile("tls.key", ReadText(identity.key))};
  }

  static bool IsReloadFailing(const Daemon& daemon, const std::string& source) {
    return daemon.GetMetric("gemmd_reload_failing", source) == 1;
  }

  const TemporaryDirectory directory_;
};

TEST_F(SecurityTest, EveryMethodExceptHealthRequiresItsRole) {
  const std::set<std::string> public_methods = {"Check", "ServerLive",
                                                "ServerReady"};
  const std::set<std::string> admin_methods = {"PutWeight", "GetWeight",
                                               "DeleteWeight", "PruneWeights"};
  const auto daemon =
      Daemon::Start({"--token-file", WriteTokens(kComputeToken)}).value();
  for (const std::string& path : ListMethodPaths()) {
    SCOPED_TRACE(path);
    const std::string method = path.substr(path.rfind('/') + 1);
    for (const char* invalid_token : {"", "admin-secret-012345678"}) {
      EXPECT_EQ(
          ProbeMethod(*daemon, path, invalid_token),
          public_methods.contains(method) ? grpc::OK : grpc::UNAUTHENTICATED);
    }
    const grpc::StatusCode admin_code = ProbeMethod(*daemon, path, kAdminToken);
    EXPECT_THAT(admin_code,
                Not(AnyOf(grpc::UNAUTHENTICATED, grpc::PERMISSION_DENIED)));
    EXPECT_EQ(
        ProbeMethod(*daemon, path, kComputeToken),
        admin_methods.contains(method) ? grpc::PERMISSION_DENIED : admin_code);
  }
}

TEST_F(SecurityTest, AuditsWeightChangesWithoutExposingSecrets) {
  const TestCertificateAuthority authority;
  std::vector<std::string> flags =
      InstallIdentity(authority.IssueCertificate("server"));
  flags.insert(flags.end(), {"--token-file", WriteTokens(kComputeToken)});
  const auto daemon = Daemon::Start(flags).value();
  const auto create_client = [&](const char* token) {
    return client::Client::Create({.server = daemon->address(),
                                   .ca_file = authority.cert(),
                                   .token = token})
        .value();
  };
  client::Client admin = create_client(kAdminToken);
  const std::string version =
      admin.Put("plans", {{DType::kI8, {11}}, "secret data"}).value().version;
  client::Client compute = create_client(kComputeToken);
  for (int i = 0; i < 200; ++i) {
    ASSERT_TRUE(absl::IsPermissionDenied(compute.Delete("plans")));
  }
  ASSERT_TRUE(admin.Delete("plans").ok());

  const std::string log = daemon->process().ReadStderr();
  for (const char* action : {"put", "delete"}) {
    EXPECT_THAT(log, testing::ContainsRegex(
                         absl::StrCat(action, " \"plans\" version=", version,
                                      "[^\n]*token=\"deploy\"")));
  }
  EXPECT_THAT(log,
              AllOf(HasSubstr("token=\"search\""), Not(HasSubstr("secret"))));
  EXPECT_LT(std::count(log.begin(), log.end(), '\n'), 50);
  EXPECT_THAT(daemon->SendHttpGet("/metrics").body,
              Not(AnyOf(HasSubstr("secret"), HasSubstr("plans"))));
}

TEST_F(SecurityTest, RevokingTokenTerminatesOpenStream) {
  const auto daemon =
      Daemon::Start({"--token-file", WriteTokens(kComputeToken)}).value();
  grpc::ClientContext context;
  context.AddMetadata("authorization", absl::StrCat("Bearer ", kComputeToken));
  const auto stub = v1::Gemm::NewStub(grpc::CreateChannel(
      daemon->address(), grpc::InsecureChannelCredentials()));
  const auto stream = stub->MatmulStream(&context);
  v1::MatmulStreamRequest request;
  v1::MatmulStreamResponse response;
  request.add_calls();

  directory_.WriteFile(
      "tokens", absl::StrCat("search compute ", kComputeToken, "\nmalformed"));
  ASSERT_TRUE(WaitUntil([&] { return IsReloadFailing(*daemon, "tokens"); }));
  EXPECT_TRUE(stream->Write(request) && stream->Read(&response));

  WriteTokens("rotated-secret-0123456789");
  ASSERT_TRUE(WaitUntil([&] { return !IsReloadFailing(*daemon, "tokens"); }));
  EXPECT_EQ(ProbeMethod(*daemon, kStatusPath, "rotated-secret-0123456789"),
            grpc::OK);
  EXPECT_FALSE(stream->Write(request) && stream->Read(&response));
  EXPECT_EQ(stream->Finish().error_code(), grpc::UNAUTHENTICATED);
}

TEST_F(SecurityTest, CommentingOutLastTokenRejectsEveryCaller) {
  const std::string line = absl::StrCat("deploy admin ", kAdminToken);
  const auto daemon =
      Daemon::Start({"--token-file", directory_.WriteFile("tokens", line)})
          .value();
  ASSERT_EQ(ProbeMethod(*daemon, kStatusPath, kAdminToken), grpc::OK);

  directory_.WriteFile("tokens", "# " + line);
  ASSERT_TRUE(WaitUntil([&] {
    return ProbeMethod(*daemon, kStatusPath, kAdminToken) ==
           grpc::UNAUTHENTICATED;
  }));
  EXPECT_EQ(ProbeMethod(*daemon, kStatusPath, ""), grpc::UNAUTHENTICATED);
  EXPECT_TRUE(IsReloadFailing(*daemon, "tokens"));

  directory_.WriteFile("tokens", line);
  EXPECT_TRUE(WaitUntil([&] {
    return ProbeMethod(*daemon, kStatusPath, kAdminToken) == grpc::OK;
  }));
}

TEST_F(SecurityTest, RemovedClientCaIsRevokedDespiteInvalidTlsFiles) {
  const TestCertificateAuthority kept_ca;
  const TestCertificateAuthority removed_ca;
  const TestCertificateAuthority added_ca;
  const auto kept_client = kept_ca.IssueCertificate("kept");
  const auto removed_client = removed_ca.IssueCertificate("removed");
  const auto added_client = added_ca.IssueCertificate("added");
  std::vector<std::string> flags =
      InstallIdentity(kept_ca.IssueCertificate("server"));
  flags.insert(flags.end(), {"--tls-client-ca",
                             directory_.WriteFile(
                                 "ca.crt", ReadText(kept_ca.cert()) +
                                               ReadText(removed_ca.cert()))});
  const auto daemon = Daemon::Start(flags).value();
  const auto open_connection = [&](const auto& identity) {
    return v1::Gemm::NewStub(grpc::CreateChannel(
        daemon->address(),
        grpc::SslCredentials({ReadText(kept_ca.cert()), ReadText(identity.key),
                              ReadText(identity.cert)})));
  };
  const auto call_get_status = [](const auto& stub) {
    grpc::ClientContext context;
    v1::GetStatusResponse response;
    return stub->GetStatus(&context, {}, &response).error_code();
  };
  const auto wait_for_handshake_failure = [&](const auto& identity) {
    return WaitUntil([&] {
      return call_get_status(open_connection(identity)) == grpc::UNAVAILABLE;
    });
  };
  const auto kept_connection = open_connection(kept_client);
  const auto removed_connection = open_connection(removed_client);
  ASSERT_EQ(call_get_status(kept_connection), grpc::OK);
  ASSERT_EQ(call_get_status(removed_connection), grpc::OK);

  directory_.WriteFile("tls.key", "malformed");
  directory_.WriteFile("ca.crt", ReadText(removed_ca.cert()).substr(0, 99) +
                                     "\n" + ReadText(kept_ca.cert()) +
                                     ReadText(added_ca.cert()));
  ASSERT_TRUE(wait_for_handshake_failure(removed_client));
  EXPECT_EQ(call_get_status(removed_connection), grpc::UNAUTHENTICATED);
  EXPECT_EQ(call_get_status(kept_connection), grpc::OK);
  EXPECT_TRUE(CanConnect(*daemon, kept_ca, kept_client));
  EXPECT_FALSE(CanConnect(*daemon, kept_ca, added_client));

  directory_.WriteFile("ca.crt", "");
  ASSERT_TRUE(wait_for_handshake_failure(kept_client));
  EXPECT_EQ(call_get_status(kept_connection), grpc::UNAUTHENTICATED);
  EXPECT_FALSE(CanConnect(*daemon, kept_ca));

  directory_.WriteFile("ca.crt", ReadText(added_ca.cert()));
  EXPECT_TRUE(
      WaitUntil([&] { return CanConnect(*daemon, kept_ca, added_client); }));
}

TEST_F(SecurityTest, RevokingTokenAbortsUploadAtNextChunk) {
  const auto daemon = Daemon::Start({"--token-file", WriteTokens(kComputeToken),
                                     "--weights-dir", directory_.GetPath("w")})
                          .value();
  grpc::ClientContext context;
  context.AddMetadata("authorization", absl::StrCat("Bearer ", kAdminToken));
  const auto stub = v1::Gemm::NewStub(grpc::CreateChannel(
      daemon->address(), grpc::InsecureChannelCredentials()));
  v1::PutWeightResponse response;
  const auto put = stub->PutWeight(&context, &response);
  v1::PutWeightRequest chunk;
  chunk.set_name("w");
  chunk.set_dtype(v1::DTYPE_I8);
  chunk.add_dims(3);
  chunk.set_data("x");
  const auto count_uploads = [&] {
    return ListDirectory(directory_.GetPath("w/uploads"))->size();
  };
  ASSERT_TRUE(put->Write(chunk) &&
              WaitUntil([&] { return count_uploads() == 1; }));

  directory_.WriteFile("tokens",
                       absl::StrCat("search compute ", kComputeToken));
  ASSERT_TRUE(WaitUntil([&] {
    return ProbeMethod(*daemon, kStatusPath, kAdminToken) != grpc::OK;
  }));
  put->Write(chunk);
  EXPECT_TRUE(WaitUntil([&] { return count_uploads() == 0; }));
  EXPECT_EQ(put->Finish().error_code(), grpc::UNAUTHENTICATED);
}

TEST_F(SecurityTest, ReloadsCertificateOnlyWhenKeyMatches) {
  const TestCertificateAuthority old_ca;
  const TestCertificateAuthority new_ca;
  const auto daemon =
      Daemon::Start(InstallIdentity(old_ca.IssueCertificate("server"))).value();
  const auto get_days_until_expiry = [&] {
    return (daemon->GetMetric("gemmd_certificate_expiry_timestamp_seconds") -
            absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch())) /
           86400;
  };
  EXPECT_NEAR(get_days_until_expiry(), 1, 0.1);
  EXPECT_EQ(ProbeMethod(*daemon, kStatusPath, ""), grpc::UNAVAILABLE);

  const TestCertificateAuthority::Identity new_identity =
      new_ca.IssueCertificate("server", /*validity_days=*/9);
  directory_.WriteFile("tls.crt", ReadText(new_identity.cert));
  ASSERT_TRUE(WaitUntil([&] { return IsReloadFailing(*daemon, "tls"); }));
  EXPECT_TRUE(CanConnect(*daemon, old_ca));

  InstallIdentity(new_identity);
  ASSERT_TRUE(WaitUntil([&] { return CanConnect(*daemon, new_ca); }));
  EXPECT_FALSE(CanConnect(*daemon, old_ca));
  EXPECT_FALSE(IsReloadFailing(*daemon, "tls"));
  EXPECT_NEAR(get_days_until_expiry(), 9, 0.1);
}

TEST_F(SecurityTest, MutualTlsAcceptsOnlyClientsOfCurrentCa) {
  const TestCertificateAuthority old_ca;
  const TestCertificateAuthority new_ca;
  std::vector<std::string> flags =
      InstallIdentity(old_ca.IssueCertificate("server"));
  flags.insert(flags.end(),
               {"--tls-client-ca",
                directory_.WriteFile("ca.crt", ReadText(old_ca.cert()))});
  const auto daemon = Daemon::Start(flags).value();
  const TestCertificateAuthority::Identity old_client =
      old_ca.IssueCertificate("alice");
  const TestCertificateAuthority::Identity new_client =
      new_ca.IssueCertificate("bob");
  EXPECT_FALSE(CanConnect(*daemon, old_ca));
  EXPECT_FALSE(CanConnect(*daemon, old_ca, new_client));
  client::Client client = client::Client::Create({.server = daemon->address(),
                                                  .ca_file = old_ca.cert(),
                                                  .cert_file = old_client.cert,
                                                  .key_file = old_client.key})
                              .value();
  EXPECT_TRUE(client.Put("w", {{DType::kI8, {1}}, "x"}).ok());
  EXPECT_THAT(daemon->process().ReadStderr(),
              HasSubstr("certificate=\"alice\""));

  directory_.WriteFile("ca.crt", ReadText(new_ca.cert()));
  ASSERT_TRUE(
      WaitUntil([&] { return CanConnect(*daemon, old_ca, new_client); }));
  EXPECT_FALSE(CanConnect(*daemon, old_ca, old_client));
}

// A previous call fills each buffer with NaNs. A stale NaN that is copied to
// the result, or multiplied by zero padding, produces a nonzero byte.
TEST_F(SecurityTest, ResultsContainNoDataFromPreviousCalls) {
  const auto daemon =
      Daemon::Start({"--weight-cache-bytes=2MiB", "--lanes=1"}).value();
  auto client = client::Client::Create({.server = daemon->address()}).value();
  const std::string nans(1 << 20, '\xff');
  const std::string zeros(1 << 20, '\0');
  const auto run_matmul = [&](const std::string& fill, const Dims& mnk,
                              bool is_resident, const MatmulOptions& options) {
    const TensorView b = {{DType::kBF16, {mnk[2], mnk[1]}}, fill.data()};
    client::MatmulRequest request = {
        .a = {{DType::kBF16, {mnk[0], mnk[2]}}, fill.data()},
        .b = b,
        .options = options};
    if (is_resident) {
      request.b = client::WeightRef{client.Put("w", b).value().name};
    }
    const Tensor d = client.Matmul(request).value().d;
    return std::string(reinterpret_cast<const char*>(d.data()),
                       GetByteCount(d.spec()));
  };
  for (const Dims& mnk :
       {Dims{1, 1, 1}, {3, 67, 0}, {5, 67, 333}, {301, 259, 65}}) {
    for (const MatmulOptions& options :
         {MatmulOptions{}, {.alpha = 0}, {.split_k = 3}, {.top_k = 100}}) {
      for (const bool is_resident : {false, true}) {
        run_matmul(nans, {512, 512, 512}, is_resident, {.split_k = 4});
        const std::string d = run_matmul(zeros, mnk, is_resident, options);
        ASSERT_FALSE(d.empty());
        EXPECT_EQ(d.find_first_not_of('\0'), std::string::npos)
            << ToString(mnk);
      }
    }
  }
}

TEST_F(SecurityTest, InvalidFlagsFailStartupWithCause) {
  const TestCertificateAuthority authority;
  const auto [cert, key] = authority.IssueCertificate("server");
  const std::string other_key = authority.IssueCertificate("other").key;
  const std::string truncated_cert = directory_.WriteFile(
      "truncated.crt", ReadText(cert) + ReadText(cert).substr(0, 99));
  const struct {
    std::vector<std::string> flags;
    const char* expected_message;
  } kTestCases[] = {
      {{"--listen", "0.0.0.0:0"}, "pass --insecure"},
      {{"--tls-cert", cert + "x", "--tls-key", key}, "crtx: No such file"},
      {{"--tls-cert", truncated_cert, "--tls-key", key},
       "truncated.crt does not contain complete"},
      {{"--tls-cert", cert, "--tls-key", cert}, "no unencrypted private key"},
      {{"--tls-cert", cert, "--tls-key", other_key}, "cannot be used with"},
      {{"--tls-cert", cert, "--tls-key", key, "--tls-client-ca", key},
       "server.key does not contain complete"},
      {{"--token-file", directory_.WriteFile("empty", "")}, "it has no token"},
  };
  for (const auto& test_case : kTestCases) {
    EXPECT_THAT(Daemon::Start(test_case.flags).status().ToString(),
                AllOf(HasSubstr("exit status 1"),
                      HasSubstr(test_case.expected_message)));
  }
}

}  // namespace
}  // namespace gemmd::e2e
