#include "benchmarks/kernels/shape.h"

#include <fstream>
#include <optional>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace gemmd::bench {
namespace {

std::optional<Shape> ParseRow(absl::string_view line) {
  const std::vector<absl::string_view> cells = absl::StrSplit(line, ',');
  if (cells.size() != 9) return std::nullopt;
  const bool is_tf32 = cells[1] == "tf32";
  const std::optional<DType> dtype = ParseDType(is_tf32 ? "f32" : cells[1]);
  if (!dtype.has_value() || dtype == DType::kI32) return std::nullopt;
  Shape shape = {.csv_row = std::string(line),
                 .dtype = *dtype,
                 .precision = is_tf32 ? Precision::kTF32 : Precision::kFull};
  const auto parse_positive = [&](int cell_index, int64_t& value) {
    return absl::SimpleAtoi(cells[cell_index], &value) && value > 0;
  };
  if (parse_positive(2, shape.m) && parse_positive(3, shape.n) &&
      parse_positive(4, shape.k) &&
      absl::SimpleAtob(cells[5], &shape.trans_a) &&
      absl::SimpleAtob(cells[6], &shape.trans_b) &&
      absl::SimpleAtob(cells[7], &shape.is_resident) &&
      parse_positive(8, shape.batch_count)) {
    return shape;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::vector<Shape>> ParseShapes(absl::string_view csv) {
  std::vector<Shape> shapes;
  for (absl::string_view line :
       absl::StrSplit(csv, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line == kShapeColumns) continue;
    std::optional<Shape> shape = ParseRow(line);
    if (!shape.has_value()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "invalid shape \"%s\": expected the columns %s, with m, n, k and "
          "batch above 0",
          line, kShapeColumns));
    }
    shapes.push_back(*std::move(shape));
  }
  return shapes;
}

absl::StatusOr<std::vector<Shape>> ReadShapes(const std::string& path) {
  std::ostringstream csv;
  if (!(csv << std::ifstream(path).rdbuf())) {
    return absl::NotFoundError(
        absl::StrFormat("cannot read shapes from %s", path));
  }
  return ParseShapes(csv.str());
}

}  // namespace gemmd::bench
