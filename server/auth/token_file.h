// The reload policy of --token-file.

#ifndef GEMMD_SERVER_AUTH_TOKEN_FILE_H_
#define GEMMD_SERVER_AUTH_TOKEN_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/auth/tokens.h"

namespace gemmd {

// Not thread-safe.
class TokenFile {
 public:
  static constexpr int64_t kMaxFileBytes = 1 << 20;

  // Has no token before the first Reload().
  explicit TokenFile(std::string path) : path_(std::move(path)) {}

  // A valid file replaces tokens(). An invalid file can only reduce access:
  // once two consecutive reads agree, which excludes a write in progress,
  // tokens() is intersected with its well-formed lines. An unreadable file
  // changes nothing.
  //
  // Returns whether a valid file has changed, or the error of any other file.
  absl::StatusOr<bool> Reload();

  const TokenTable& tokens() const { return tokens_; }

 private:
  std::string path_;
  TokenTable tokens_;
  std::optional<std::string> previous_text_;  // Unset after a read error.
  bool is_previous_text_valid_ = false;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_TOKEN_FILE_H_
