#include "common/formats/npy.h"

#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

// In the order of DType.
constexpr absl::string_view kTypeCodes[] = {"V2", "f2", "f4", "f8",
                                            "V1", "i1", "i4"};
static_assert(std::size(kTypeCodes) == kDTypes.size());

constexpr size_t kMaxHeaderBytes = 65535;

absl::Status MakeHeaderError(absl::string_view key) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "its .npy header has no valid '%s'; save it again with numpy.save", key));
}

// Returns the suffix of the Python dict literal `header` that starts at the
// value of `key`, or an empty string.
absl::string_view FindDictValue(absl::string_view header,
                                absl::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == absl::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::Status ParseDescriptor(absl::string_view value, StoredTensor& tensor) {
  if (absl::StartsWith(value, "[")) {
    return absl::InvalidArgumentError(
        "it is a structured array; save one of their fields as a plain array");
  }
  const size_t end = value.find_first_of("'\"", 1);
  if (end == absl::string_view::npos) return MakeHeaderError("descr");
  const absl::string_view descr = value.substr(1, end - 1);
  const size_t code_offset =
      std::min(descr.find_first_not_of("<>|="), descr.size());
  if (descr.substr(code_offset) ==
      kTypeCodes[static_cast<int>(DType::kF8E4M3)]) {
    return absl::InvalidArgumentError(
        "descr V1 does not identify the one-byte dtype of ml_dtypes; save "
        "it as safetensors, or convert it with astype(float32)");
  }
  if (descr.substr(code_offset) == "O") {
    return absl::InvalidArgumentError(
        "it contains pickled objects, such as a dict or rows of unequal "
        "length; save one plain array of numbers");
  }
  for (const DType dtype : kDTypes) {
    if (descr.substr(code_offset) != kTypeCodes[static_cast<int>(dtype)])
      continue;
    tensor.spec.dtype = dtype;
    if (descr[0] == '>') tensor.byte_order = std::endian::big;
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "it has the NumPy dtype '%s'; convert it with astype() to float16, "
      "float32, float64, int8 or bfloat16",
      absl::CHexEscape(descr.substr(0, 16))));
}

absl::Status ParseShape(absl::string_view value, Dims& dims) {
  if (!absl::ConsumePrefix(&value, "(") || !absl::StrContains(value, ')')) {
    return MakeHeaderError("shape");
  }
  for (const absl::string_view text : absl::StrSplit(
           value.substr(0, value.find(')')), ',', absl::SkipWhitespace())) {
    // Python 2 wrote 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(text, "L"), &dims.emplace_back())) {
      return MakeHeaderError("shape");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateDataSize(const TensorSpec& spec, int64_t actual_bytes) {
  const std::optional<int64_t> expected_bytes = GetCheckedByteCount(spec);
  if (!expected_bytes) return MakeHeaderError("shape");
  if (*expected_bytes == actual_bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("it has %d bytes of data, but %s needs %d; %s",
                      actual_bytes, ToString(spec), *expected_bytes,
                      actual_bytes < *expected_bytes
                          ? "it is truncated, so copy or save it again"
                          : "save one array in each file"));
}

// Removes the magic string, the version and the header from `file`.
absl::StatusOr<absl::string_view> ConsumeHeader(absl::string_view& file) {
  if (!absl::ConsumePrefix(&file, kNpyMagic)) {
    return absl::InvalidArgumentError("it is not a .npy file");
  }
  const auto make_truncation_error = [] {
    return absl::InvalidArgumentError(
        "it is truncated within its header; copy or save it again");
  };
  if (file.size() < 2 + sizeof(uint32_t)) return make_truncation_error();
  const int major_version = static_cast<uint8_t>(file[0]);
  if (major_version < 1 || major_version > 3) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it has .npy version %d; save it in version 1, 2 or 3", major_version));
  }
  const size_t length_field_bytes =
      major_version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_field_bytes);
  file.remove_prefix(2 + length_field_bytes);
  if (length > file.size()) return make_truncation_error();
  const absl::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header.substr(0, kMaxHeaderBytes);
}

}  // namespace

absl::StatusOr<StoredTensor> ParseNpy(absl::string_view file) {
  absl::string_view data = file;
  GEMMD_ASSIGN_OR_RETURN(const absl::string_view header, ConsumeHeader(data));
  StoredTensor tensor = {.offset = data.data() - file.data()};
  GEMMD_RETURN_IF_ERROR(
      ParseDescriptor(FindDictValue(header, "descr"), tensor));
  GEMMD_RETURN_IF_ERROR(
      ParseShape(FindDictValue(header, "shape"), tensor.spec.dims));
  const absl::string_view order = FindDictValue(header, "fortran_order");
  tensor.fortran_order = absl::StartsWith(order, "True");
  if (!tensor.fortran_order && !absl::StartsWith(order, "False")) {
    return MakeHeaderError("fortran_order");
  }
  GEMMD_RETURN_IF_ERROR(ValidateDataSize(tensor.spec, std::ssize(data)));
  return tensor;
}

std::string MakeNpyHeader(const TensorSpec& spec) {
  constexpr size_t kPrefixBytes = kNpyMagic.size() + 4;
  std::string dict = absl::StrFormat(
      "{'descr': '<%s', 'fortran_order': False, 'shape': (%s%s), }",
      kTypeCodes[static_cast<int>(spec.dtype)], absl::StrJoin(spec.dims, ", "),
      spec.dims.size() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes, after a newline.
  dict.resize(RoundUp(kPrefixBytes + dict.size() + 1, 64U) - kPrefixBytes, ' ');
  dict.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(dict.size()),
                                     static_cast<char>(dict.size() >> 8)};
  return absl::StrCat(kNpyMagic, absl::string_view(version_and_length, 4),
                      dict);
}

}  // namespace gemmd
