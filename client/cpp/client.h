// The client of a gemmd daemon.
//
//   auto client = Client::Create(ClientOptions::FromEnvironment());
//   auto y = client->Matmul({.a = x, .b = WeightRef{"proj"}});

#ifndef GEMMD_CLIENT_CPP_CLIENT_H_
#define GEMMD_CLIENT_CPP_CLIENT_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/cpp/types.h"

namespace gemmd::client {

class ConnectionPool;

// Thread-safe, and efficient to share: concurrent small calls are coalesced
// into one message. Each call is retried with backoff while the daemon is
// unavailable or overloaded. Failures have the codes that gemmd.proto lists.
// gRPC is not fork-safe, so a process that has created a client cannot fork a
// child that uses one.
class Client {
 public:
  using Done = std::function<void(absl::StatusOr<MatmulResult>)>;

  // Reads the files that `options` names. Connects on the first call.
  static absl::StatusOr<Client> Create(const ClientOptions& options);

  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // Cancels the asynchronous calls, and waits until each `done` has returned.
  ~Client();

  // A large call is split into chunks. All chunks use the same version of each
  // weight, and the result is bitwise identical to that of an unsplit call.
  absl::StatusOr<MatmulResult> Matmul(const MatmulRequest& request,
                                      const CallOptions& options = {});

  // Returns immediately, and runs `done` once on a client-owned thread. `done`
  // may start asynchronous calls, but must neither block nor destroy the
  // client.
  void MatmulAsync(MatmulRequest request, const CallOptions& options,
                   Done done);

  // Stores a weight. This client's subsequent calls use it on every replica.
  absl::StatusOr<WeightInfo> Put(const std::string& name,
                                 const TensorView& tensor,
                                 IfExists if_exists = IfExists::kReplace,
                                 const CallOptions& options = {});

  // Returns one complete version, after verifying its checksum.
  absl::StatusOr<Weight> Get(const WeightRef& weight,
                             const CallOptions& options = {});

  absl::StatusOr<WeightInfo> Describe(const WeightRef& weight,
                                      const CallOptions& options = {});

  // Returns all weights whose names start with `prefix`, sorted by name.
  absl::StatusOr<std::vector<WeightInfo>> List(const std::string& prefix = "",
                                               const CallOptions& options = {});

  absl::Status Delete(const std::string& name, const CallOptions& options = {});

  // Returns the version files that no name refers to and that the daemon will
  // never remove automatically. Removes them if `mode` is kRemove.
  //
  // FailedPrecondition: the directory or an entry is missing or unreadable.
  absl::StatusOr<PruneResult> PruneWeights(PruneMode mode,
                                           const CallOptions& options = {});

  absl::StatusOr<DaemonStatus> Status(const CallOptions& options = {});

 private:
  explicit Client(std::unique_ptr<ConnectionPool> connection_pool);

  std::unique_ptr<ConnectionPool> connection_pool_;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_CLIENT_H_
