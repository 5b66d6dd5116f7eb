// Multiplies a row by a matrix on the daemon at GEMMD_SERVER.

#include <array>
#include <iostream>

#include "client/cpp/client.h"

int main() {
  using gemmd::DType;
  using gemmd::client::Client;
  using gemmd::client::ClientOptions;
  using gemmd::client::OutputView;

  auto client = Client::Create(ClientOptions::FromEnvironment());
  if (!client.ok()) {
    std::cerr << client.status() << "\n";
    return 1;
  }
  const std::array<float, 3> a = {1, 2, 3};
  const std::array<float, 6> b = {1, 2, 3, 4, 5, 6};
  std::array<float, 2> d = {};
  const auto result =
      client->Matmul({.a = {{DType::kF32, {1, 3}}, a.data()},
                      .b = gemmd::TensorView{{DType::kF32, {3, 2}}, b.data()},
                      .out = OutputView{{DType::kF32, {1, 2}}, d.data()}});
  if (!result.ok()) {
    std::cerr << result.status() << "\n";
    return 1;
  }
  std::cout << d[0] << " " << d[1] << "\n";
}
