#include "client/cpp/options.h"

#include <cstdlib>

namespace gemmd::client {

ClientOptions ClientOptions::FromEnvironment() {
  const auto read_variable = [](const char* name, std::string& value) {
    const char* text = std::getenv(name);
    if (text != nullptr && *text != '\0') value = text;
  };
  ClientOptions options;
  read_variable("GEMMD_SERVER", options.server);
  read_variable("GEMMD_CA_FILE", options.ca_file);
  read_variable("GEMMD_CERT_FILE", options.cert_file);
  read_variable("GEMMD_KEY_FILE", options.key_file);
  read_variable("GEMMD_TOKEN", options.token);
  read_variable("GEMMD_TOKEN_FILE", options.token_file);
  std::string tls = "0";
  read_variable("GEMMD_TLS", tls);
  options.tls = tls != "0" && tls != "false";
  return options;
}

}  // namespace gemmd::client
