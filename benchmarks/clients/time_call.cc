// The C++ client of bench_features.py. Repeats a call with the stopping rule of
// measure_call() in harness.py, prints the median duration in seconds, and
// saves the last result to OUT.
//
//   time_call SECONDS OUT matmul OPTIONS A B C BIAS
//   time_call SECONDS OUT put NAME FILE
//   time_call SECONDS OUT get NAME
//
// OPTIONS is a MatmulRequest in text format. An operand is a file, @NAME or "".

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"
#include "common/formats/tensor_file.h"
#include "common/rpc/messages.h"
#include "google/protobuf/text_format.h"

namespace gemmd {
namespace {

using Arguments = absl::Span<const std::string>;
using TimedCall = std::function<absl::StatusOr<Tensor>(client::Client&)>;

absl::StatusOr<TimedCall> ParseMatmulCall(Arguments arguments) {
  v1::MatmulRequest message;
  if (!google::protobuf::TextFormat::ParseFromString(arguments.at(0),
                                                     &message)) {
    return absl::InvalidArgumentError("OPTIONS is not a MatmulRequest");
  }
  std::vector<LoadedTensor> files;
  std::vector<client::Operand> operands;
  for (const std::string& argument : arguments.subspan(1)) {
    client::Operand& operand = operands.emplace_back();
    if (argument.starts_with('@')) {
      operand = client::WeightRef{argument.substr(1)};
    } else if (!argument.empty()) {
      GEMMD_ASSIGN_OR_RETURN(files.emplace_back(), LoadTensor(argument));
      operand = files.back().view;
    }
  }
  client::MatmulRequest request = {.a = std::get<TensorView>(operands.at(0)),
                                   .b = operands.at(1),
                                   .bias = operands.at(3)};
  if (const auto* c = std::get_if<TensorView>(&operands[2])) request.c = *c;
  GEMMD_ASSIGN_OR_RETURN(request.options, ReadOptions(message));
  return [request, files](client::Client& client) -> absl::StatusOr<Tensor> {
    GEMMD_ASSIGN_OR_RETURN(auto result, client.Matmul(request));
    return std::move(result.d);
  };
}

absl::StatusOr<TimedCall> ParseCall(Arguments arguments) {
  if (arguments.at(0) == "matmul") return ParseMatmulCall(arguments.subspan(1));
  const std::string& name = arguments.at(1);
  if (arguments[0] == "get") {
    return [name](client::Client& client) -> absl::StatusOr<Tensor> {
      GEMMD_ASSIGN_OR_RETURN(auto weight, client.Get({name}));
      return std::move(weight.tensor);
    };
  }
  GEMMD_ASSIGN_OR_RETURN(const LoadedTensor file, LoadTensor(arguments.at(2)));
  return [name, file](client::Client& client) -> absl::StatusOr<Tensor> {
    GEMMD_RETURN_IF_ERROR(client.Put(name, file.view).status());
    return Tensor();
  };
}

absl::Status MeasureCall(Arguments arguments) {
  const absl::Duration time_limit = absl::Seconds(std::stod(arguments.at(0)));
  GEMMD_ASSIGN_OR_RETURN(const TimedCall call, ParseCall(arguments.subspan(2)));
  GEMMD_ASSIGN_OR_RETURN(
      auto client,
      client::Client::Create(client::ClientOptions::FromEnvironment()));
  GEMMD_RETURN_IF_ERROR(client.Status().status());  // Connects.
  std::vector<absl::Duration> durations;
  for (const TimePoint loop_start = GetSteadyTime();;) {
    const TimePoint call_start = GetSteadyTime();
    GEMMD_ASSIGN_OR_RETURN(const Tensor result, call(client));
    durations.push_back(GetSteadyTime() - call_start);
    if (GetSteadyTime() - loop_start <=
        (durations.size() > 1 ? time_limit : 10 * time_limit)) {
      continue;
    }
    std::sort(durations.begin(), durations.end());
    std::cout << absl::ToDoubleSeconds(durations[(durations.size() - 1) / 2])
              << '\n';
    if (result.data() == nullptr) return absl::OkStatus();
    return SaveTensor(arguments[1], "d", result.view());
  }
}

}  // namespace
}  // namespace gemmd

// NOLINTNEXTLINE(bugprone-exception-escape): only invalid usage throws.
int main(int argc, char** argv) {
  const absl::Status status =
      gemmd::MeasureCall(std::vector<std::string>(argv + 1, argv + argc));
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "time_call: " << status << '\n';
  return EXIT_FAILURE;
}
