#include "server/weights/store/store_errors.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

constexpr char kOutagePayloadKey[] = "gemmd/store-outage";

}  // namespace

absl::Status MakeStoreOutageError(absl::string_view cause) {
  absl::Status status = absl::UnavailableError(
      absl::StrCat("the weight store is unavailable: ", cause));
  status.SetPayload(kOutagePayloadKey, absl::Cord());
  return status;
}

bool IsStoreOutage(const absl::Status& status) {
  return status.GetPayload(kOutagePayloadKey).has_value();
}

absl::Status MakeCorruptionError(absl::string_view name,
                                 absl::string_view cause) {
  return absl::DataLossError(absl::StrFormat(
      "the weight %s is corrupt; put it again (%s)", QuoteText(name), cause));
}

absl::Status MakeStoreFullError(absl::string_view cause) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the weights directory is full (", cause,
      "); increase its capacity, run `gemmctl weights prune`, or delete "
      "weights, whose space is reclaimed after --weights-grace"));
}

absl::Status TranslateWriteError(const absl::Status& status) {
  if (status.ok() || IsStoreOutage(status)) return status;
  if (absl::IsPermissionDenied(status)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this daemon's weights directory is read-only; modify weights through "
        "a daemon with write access (",
        status.message(), ")"));
  }
  // EFBIG maps to OutOfRange.
  if (absl::IsResourceExhausted(status) || absl::IsOutOfRange(status)) {
    return MakeStoreFullError(status.message());
  }
  return MakeStoreOutageError(status.message());
}

}  // namespace gemmd
