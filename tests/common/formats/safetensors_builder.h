// Builds small safetensors files for tests.

#ifndef GEMMD_TESTS_COMMON_FORMATS_SAFETENSORS_BUILDER_H_
#define GEMMD_TESTS_COMMON_FORMATS_SAFETENSORS_BUILDER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/tensor/tensor.h"

namespace gemmd {

struct TestTensor {
  std::string name;
  std::string dtype = "F32";  // "F32", "I32", or a one-byte dtype.
  Dims dims = {2, 2};
  float first_value = 1;  // F32 elements count up from this; others are zero.
};

inline std::string BuildRawSafetensors(const std::string& header,
                                       const std::string& data) {
  const uint64_t header_bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&header_bytes),
                     sizeof(header_bytes)) +
         header + data;
}

inline std::string BuildSafetensors(const std::vector<TestTensor>& tensors,
                                    const std::string& metadata_json = "{}") {
  std::string header = R"({"__metadata__":)" + metadata_json;
  std::string data;
  for (const TestTensor& tensor : tensors) {
    const size_t offset = data.size();
    for (int64_t i = 0; i < GetElementCount(tensor.dims); ++i) {
      const float value = tensor.dtype == "F32"
                              ? tensor.first_value + static_cast<float>(i)
                              : 0;
      data.append(reinterpret_cast<const char*>(&value),
                  tensor.dtype.ends_with("32") ? sizeof(value) : 1);
    }
    absl::StrAppendFormat(
        &header, R"(,"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
        tensor.name, tensor.dtype, absl::StrJoin(tensor.dims, ","), offset,
        data.size());
  }
  return BuildRawSafetensors(header + "}", data);
}

}  // namespace gemmd

#endif  // GEMMD_TESTS_COMMON_FORMATS_SAFETENSORS_BUILDER_H_
