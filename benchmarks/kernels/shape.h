// One GEMM shape to benchmark: a row of a shapes CSV file.

#ifndef GEMMD_BENCHMARKS_KERNELS_SHAPE_H_
#define GEMMD_BENCHMARKS_KERNELS_SHAPE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/accumulation_order.h"

namespace gemmd::bench {

inline constexpr absl::string_view kShapeColumns =
    "group,dtype,m,n,k,trans_a,trans_b,resident,batch";

struct Shape {
  std::string csv_row;  // The CSV row, verbatim.
  DType dtype = DType::kBF16;
  Precision precision = Precision::kFull;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool trans_a = false;
  bool trans_b = false;
  bool is_resident = false;  // B is packed before the timing starts.
  int64_t batch_count = 1;   // Each GEMM has its own A and B.

  // Returns the default output dtype for `dtype`.
  DType out_dtype() const {
    if (dtype == DType::kI8) return DType::kI32;
    return dtype == DType::kF8E4M3 ? DType::kBF16 : dtype;
  }
};

// Parses CSV whose header is kShapeColumns.
absl::StatusOr<std::vector<Shape>> ParseShapes(absl::string_view csv);

absl::StatusOr<std::vector<Shape>> ReadShapes(const std::string& path);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_SHAPE_H_
