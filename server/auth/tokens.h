// The bearer tokens that the daemon accepts.

#ifndef GEMMD_SERVER_AUTH_TOKENS_H_
#define GEMMD_SERVER_AUTH_TOKENS_H_

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "server/auth/options.h"

namespace gemmd {

inline constexpr size_t kMinTokenBytes = 16;

struct Principal {
  std::string name;
  Role role = Role::kCompute;
};

// Maps the SHA-256 digests of tokens to principals. Immutable.
class TokenTable {
 public:
  struct ParseResult;

  // Parses lines of "NAME ROLE TOKEN". A line that starts with # is a comment.
  static ParseResult Parse(absl::string_view text);

  // Returns the tokens that are in both tables, each with its lower role.
  TokenTable IntersectWith(const TokenTable& other) const;

  // Returns the principal of the token in an authorization header, or null.
  // Compares in constant time.
  const Principal* FindPrincipal(absl::string_view header) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Entry {
    Digest digest;
    Principal principal;
  };

  static Digest ComputeDigest(absl::string_view token);
  absl::Status AddLine(absl::string_view line);
  const Principal* FindByDigest(const Digest& digest) const;

  std::vector<Entry> entries_;
};

struct TokenTable::ParseResult {
  // From the well-formed lines. A duplicate token has its lowest role.
  TokenTable tokens;

  // InvalidArgument for a malformed line, a duplicate token or no token at all.
  // The message has the first such line's number and none of its text.
  absl::Status status;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_TOKENS_H_
