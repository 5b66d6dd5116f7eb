// gemmd._core: bindings of the C++ client. gemmd/_core.pyi declares the types.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <pthread.h>

#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "client/python/call.h"
#include "client/python/pending_matmul.h"

namespace gemmd::python {
namespace {

using nb::literals::operator""_a;
using client::Client;
using OptionalString = std::optional<std::string>;

// Encoding is a third of the event loop's time per call. For this many calls or
// more, encoding on another thread saves more than the thread's creation costs.
constexpr size_t kMinCallsForEncoderThread = 24;

// True in a child that was forked after its parent created a client.
bool is_forked = false;

void CheckNotForked() {
  if (!is_forked) return;
  RaiseStatus(absl::FailedPreconditionError(
      "gRPC is not fork-safe, and the parent process created a client before "
      "the fork; fork before creating a client, or use multiprocessing's "
      "\"spawn\" start_calls method"));
}

nb::tuple ConvertInfoToTuple(const client::WeightInfo& info) {
  return nb::make_tuple(info.name, info.version, ConvertSpecToTuple(info.spec));
}

// Shares ownership of a Client with its in-flight calls, so that Close() is
// safe while other threads are blocked in calls.
class ClientHandle {
 public:
  ClientHandle(const std::map<std::string, OptionalString>& string_options,
               std::optional<bool> tls, double timeout_seconds,
               int connection_count) {
    CheckNotForked();
    static std::once_flag atfork_once;
    std::call_once(
        atfork_once, pthread_atfork, nullptr, nullptr,
        +[] { is_forked = true; });
    auto options = client::ClientOptions::FromEnvironment();
    if (string_options.at("token")) options.token_file.clear();
    for (const auto& [name, value] : {std::pair{"server", &options.server},
                                      {"ca_file", &options.ca_file},
                                      {"cert_file", &options.cert_file},
                                      {"key_file", &options.key_file},
                                      {"token", &options.token},
                                      {"token_file", &options.token_file}}) {
      *value = string_options.at(name).value_or(*value);
    }
    options.tls = tls.value_or(options.tls);
    options.timeout = absl::Seconds(timeout_seconds);
    options.connections = connection_count;
    client_ =
        std::make_shared<Client>(GetValueOrRaise(Client::Create(options)));
  }
  ~ClientHandle() { Close(); }

  void Close() {
    // A forked child leaks the client: the threads that its destructor joins do
    // not exist there.
    auto resources = std::pair(std::move(client_), std::move(encoder_thread_));
    if (is_forked) new auto(std::move(resources));
    const ScopedGilRelease gil_release;
    resources = {};
  }

  void RunMatmul(PendingMatmul& matmul) const {
    const std::shared_ptr<Client> client = GetClient();
    client::SpinNotification completion;
    {
      const ScopedGilRelease gil_release;
      client->MatmulAsync(matmul.request, matmul.options, [&](auto result) {
        matmul.result = std::move(result);
        completion.Notify();
      });
    }
    matmul.WaitForCompletion(completion);
  }

  // Each entry is a tuple whose first element is a PendingMatmul. It keeps that
  // and `completed_calls` alive until PopEntries() returns it.
  void StartMatmuls(const nb::list& entries,
                    CompletedCallQueue& completed_calls) {
    std::vector<std::pair<PendingMatmul*, PyObject*>> calls;
    for (const nb::handle entry : entries) {
      calls.emplace_back(nb::cast<PendingMatmul*>(entry[0]), entry.ptr());
    }
    auto start_calls = [client = GetClient(), calls = std::move(calls),
                        &completed_calls] {
      for (const auto& call : calls) {
        PendingMatmul& matmul = *call.first;
        client->MatmulAsync(
            std::move(matmul.request), matmul.options,
            [&matmul, &completed_calls, entry = call.second](auto result) {
              matmul.result = std::move(result);
              completed_calls.PushEntry(entry);
            });
      }
    };
    if (entries.size() < kMinCallsForEncoderThread) {
      start_calls();
    } else {
      encoder_thread_ = std::jthread(std::move(start_calls));
    }
    // Only PopEntries() releases these references, and it requires the GIL,
    // which this thread holds.
    for (const nb::handle entry : entries) entry.inc_ref();
  }

  // Runs the blocking `method` on a new thread, so that the calling thread can
  // handle signals while it waits.
  template <typename Result, typename... Parameters, typename... Arguments>
  Result RunInterruptibly(Call& call, Result (Client::*method)(Parameters...),
                          const Arguments&... arguments) const {
    const std::shared_ptr<Client> client = GetClient();
    Result result;
    client::SpinNotification completion;
    const std::jthread thread([&] {
      result = (*client.*method)(arguments..., call.options);
      completion.Notify();
    });
    call.WaitForCompletion(completion);
    return result;
  }

 private:
  std::shared_ptr<Client> GetClient() const {
    CheckNotForked();
    if (!client_)
      RaiseStatus(absl::FailedPreconditionError("the client is closed"));
    return client_;
  }

  std::shared_ptr<Client> client_;
  std::jthread encoder_thread_;
};

nb::tuple PutWeight(const ClientHandle& self, Call& call,
                    const std::string& name, nb::handle typed_array,
                    bool overwrite) {
  BufferViews buffer_views;
  return ConvertInfoToTuple(GetValueOrRaise(self.RunInterruptibly(
      call, &Client::Put, name, buffer_views.AcquireView(typed_array),
      overwrite ? client::IfExists::kReplace : client::IfExists::kFail)));
}

using NameAndVersion = std::pair<std::string, std::string>;

Tensor GetWeight(const ClientHandle& self, Call& call,
                 const NameAndVersion& ref) {
  const client::WeightRef weight = {ref.first, ref.second};
  return GetValueOrRaise(self.RunInterruptibly(call, &Client::Get, weight))
      .tensor;
}

nb::tuple DescribeWeight(const ClientHandle& self, Call& call,
                         const NameAndVersion& ref) {
  const client::WeightRef weight = {ref.first, ref.second};
  return ConvertInfoToTuple(
      GetValueOrRaise(self.RunInterruptibly(call, &Client::Describe, weight)));
}

nb::list ListWeights(const ClientHandle& self, Call& call,
                     const std::string& prefix) {
  nb::list weights;
  for (auto& info :
       GetValueOrRaise(self.RunInterruptibly(call, &Client::List, prefix))) {
    weights.append(ConvertInfoToTuple(info));
  }
  return weights;
}

void DeleteWeight(const ClientHandle& self, Call& call,
                  const std::string& name) {
  const absl::Status status =
      self.RunInterruptibly(call, &Client::Delete, name);
  if (!status.ok()) RaiseStatus(status);
}

nb::tuple GetStatus(const ClientHandle& self, Call& call) {
  const auto status =
      GetValueOrRaise(self.RunInterruptibly(call, &Client::Status));
  nb::dict memory;
  for (const auto& [pool, usage] : status.memory) {
    memory[pool.c_str()] = nb::make_tuple(usage.used_bytes, usage.budget_bytes);
  }
  return nb::make_tuple(status.version, status.device, status.libraries,
                        status.limits, memory);
}

void BindClient(nb::module_& module) {
  nb::class_<ClientHandle>(module, "Client")
      .def(nb::init<const std::map<std::string, OptionalString>&,
                    std::optional<bool>, double, int>(),
           "string_options"_a, "tls"_a.none(), "timeout"_a,
           "connection_count"_a)
      .def("close", &ClientHandle::Close)
      .def("run_matmul", &ClientHandle::RunMatmul)
      .def("start_matmuls", &ClientHandle::StartMatmuls)
      .def("put_weight", PutWeight)
      .def("get_weight", GetWeight)
      .def("describe_weight", DescribeWeight)
      .def("list_weights", ListWeights)
      .def("delete_weight", DeleteWeight)
      .def("get_status", GetStatus);
}

}  // namespace
}  // namespace gemmd::python

NB_MODULE(_core, module) {
  // Daemon threads may hold arrays when the interpreter ends.
  nanobind::set_leak_warnings(false);
  module.attr("VERSION") = GEMMD_VERSION;
  module.def("check_not_forked", gemmd::python::CheckNotForked);
  gemmd::python::BindTensor(module);
  gemmd::python::BindCalls(module);
  gemmd::python::BindPendingMatmul(module);
  gemmd::python::BindClient(module);
}
