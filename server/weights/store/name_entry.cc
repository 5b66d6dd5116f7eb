#include "server/weights/store/name_entry.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/formats/hasher.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// Also accepts some non-canonical input, which ParseEntry() rejects.
std::optional<WeightInfo> ParsePlainEntry(
    const std::vector<std::string>& lines) {
  if (lines.size() < 5 || !IsHash(lines[2])) return std::nullopt;
  const std::optional<DType> dtype = ParseDType(lines[3]);
  if (!dtype) return std::nullopt;
  WeightInfo weight = {lines[1], lines[2], {*dtype}};
  for (const absl::string_view dim : absl::StrSplit(lines[4], ' ')) {
    if (!absl::SimpleAtoi(dim, &weight.spec.dims.emplace_back())) {
      return std::nullopt;
    }
  }
  if (!GetCheckedByteCount(weight.spec)) return std::nullopt;
  return weight;
}

// An entry in a later format ends with a line that holds the hash of all
// preceding bytes, so a bit flip in a format tag is still read as corruption.
bool HasChecksumTrailer(absl::string_view text) {
  if (text.size() <= kHashDigits) return false;
  const absl::string_view body = text.substr(0, text.size() - kHashDigits - 1);
  return text.substr(body.size()) == Hasher(body).GetHexDigest() + "\n";
}

}  // namespace

std::string HashWeightName(absl::string_view name) {
  return Hasher(name).GetHexDigest();
}

std::string SerializeEntry(const WeightInfo& weight) {
  return absl::StrCat(kPlainWeightFormat, "\n", weight.name, "\n",
                      weight.version, "\n", GetDTypeName(weight.spec.dtype),
                      "\n", absl::StrJoin(weight.spec.dims, " "), "\n");
}

absl::StatusOr<WeightInfo> ParseEntry(absl::string_view key,
                                      absl::string_view text) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  if (lines.size() > 2 && HashWeightName(lines[1]) == key) {
    std::optional<WeightInfo> weight = ParsePlainEntry(lines);
    if (weight && SerializeEntry(*weight) == text) return *std::move(weight);
    if (absl::StartsWith(text, "gemmd ") && HasChecksumTrailer(text)) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the weight %s is stored in the format %s, which this release cannot "
          "read; upgrade the daemon",
          QuoteText(lines[1]), QuoteText(lines[0])));
    }
  }
  return absl::DataLossError(absl::StrFormat(
      "the entry %s in names/ is corrupt: it has %d bytes, and its name line "
      "is %s",
      QuoteText(key), text.size(),
      lines.size() > 1
          ? absl::StrCat(
                "\"", absl::CHexEscape(lines[1].substr(0, kMaxNameBytes)), "\"")
          : "missing"));
}

}  // namespace gemmd
