// The benchmark's CSV rows, and their aggregation over repeats.

#ifndef GEMMD_BENCHMARKS_SERVICE_CSV_REPORT_H_
#define GEMMD_BENCHMARKS_SERVICE_CSV_REPORT_H_

#include <array>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace gemmd::bench {

inline constexpr char kCsvHeader[] = "workload,unit,ours,peer,ceiling,ratio";

// The columns `ours`, `peer` and `ceiling`. 0 means not measured.
using CsvValues = std::array<double, 3>;

struct CsvRow {
  std::string name;
  std::string unit;
  CsvValues values = {};
  double ratio = 0;
};
using CsvRows = std::vector<CsvRow>;

// Computes the ratio, which exceeds 1 if gemmd is better: a higher value if
// `unit` starts with "calls", and a lower one otherwise. An undefined ratio is
// 0.
CsvRow MakeCsvRow(std::string name, std::string unit, const CsvValues& values);

// Returns the row without a newline.
std::string FormatCsvRow(const CsvRow& row);

// Calls `measure` `repeat_count` times; each call must return the same row
// names in the same order. Returns each row's medians and their ratio. If
// `repeat_count` exceeds 1, rows NAME_min and NAME_max follow each row, with
// the extremes of each column, including the ratio.
absl::StatusOr<CsvRows> MeasureRepeats(
    int repeat_count, absl::FunctionRef<absl::StatusOr<CsvRows>()> measure);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_CSV_REPORT_H_
