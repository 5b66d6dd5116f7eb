#include "server/auth/tokens.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gemmd {
namespace {

constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

TokenTable::ParseResult TokenTable::Parse(absl::string_view text) {
  ParseResult result;
  int line_number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++line_number;
    // Concatenating files leaves a byte order mark before any line.
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, kByteOrderMark));
    if (line.empty() || line[0] == '#') continue;
    if (const absl::Status status = result.tokens.AddLine(line); !status.ok()) {
      result.status.Update(absl::InvalidArgumentError(
          absl::StrFormat("line %d %s", line_number, status.message())));
    }
  }
  if (result.tokens.entries_.empty()) {
    result.status.Update(absl::InvalidArgumentError(
        "it has no token; add a line of NAME ROLE TOKEN"));
  }
  return result;
}

absl::Status TokenTable::AddLine(absl::string_view line) {
  const std::vector<absl::string_view> fields =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  if (fields.size() != 3 || (fields[1] != "compute" && fields[1] != "admin")) {
    return absl::InvalidArgumentError(
        "is not NAME ROLE TOKEN, with the role compute or admin");
  }
  const absl::string_view token = fields[2];
  if (token.size() < kMinTokenBytes ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "needs a token of %d or more printable ASCII characters; generate one "
        "with `openssl rand -hex 32`",
        kMinTokenBytes));
  }
  const Digest digest = ComputeDigest(token);
  const Role role = fields[1] == "admin" ? Role::kAdmin : Role::kCompute;
  const auto duplicate = std::ranges::find(entries_, digest, &Entry::digest);
  if (duplicate != entries_.end()) {
    duplicate->principal.role = std::min(duplicate->principal.role, role);
    return absl::InvalidArgumentError(
        "repeats an earlier token; each token must be unique");
  }
  entries_.push_back({digest, {std::string(fields[0]), role}});
  return absl::OkStatus();
}

TokenTable TokenTable::IntersectWith(const TokenTable& other) const {
  TokenTable intersection;
  for (Entry entry : entries_) {
    if (const Principal* principal = other.FindByDigest(entry.digest)) {
      entry.principal.role = std::min(entry.principal.role, principal->role);
      intersection.entries_.push_back(std::move(entry));
    }
  }
  return intersection;
}

const Principal* TokenTable::FindPrincipal(absl::string_view header) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(header, kScheme)) return nullptr;
  return FindByDigest(
      ComputeDigest(absl::StripAsciiWhitespace(header.substr(kScheme.size()))));
}

const Principal* TokenTable::FindByDigest(const Digest& digest) const {
  const Principal* principal = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) {
      principal = &entry.principal;
    }
  }
  return principal;
}

TokenTable::Digest TokenTable::ComputeDigest(absl::string_view token) {
  // Fetched once: SHA256() and EVP_sha256() take a lock to fetch per digest.
  static const EVP_MD* const sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Digest digest;
  // An unwritten digest could match any token.
  if (EVP_Digest(token.data(), token.size(), digest.data(), nullptr, sha256,
                 nullptr) != 1) {
    std::abort();
  }
  return digest;
}

}  // namespace gemmd
