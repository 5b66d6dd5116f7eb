#include "benchmarks/service/csv_report.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "benchmarks/service/quantiles.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

void AppendAggregateRows(const std::vector<CsvRows>& repeats, size_t row_index,
                         CsvRows& output_rows) {
  const CsvRow& first_row = repeats[0][row_index];
  CsvRow min_row = first_row;
  CsvRow max_row = first_row;
  min_row.name += "_min";
  max_row.name += "_max";
  CsvValues medians = {};
  for (size_t column = 0; column < medians.size(); ++column) {
    std::vector<double> samples;
    for (const CsvRows& rows : repeats) {
      samples.push_back(rows[row_index].values[column]);
    }
    medians[column] = ComputeMedian(samples);
    min_row.values[column] = std::ranges::min(samples);
    max_row.values[column] = std::ranges::max(samples);
  }
  for (const CsvRows& rows : repeats) {
    min_row.ratio = std::min(min_row.ratio, rows[row_index].ratio);
    max_row.ratio = std::max(max_row.ratio, rows[row_index].ratio);
  }
  output_rows.insert(
      output_rows.end(),
      {MakeCsvRow(first_row.name, first_row.unit, medians), min_row, max_row});
}

}  // namespace

CsvRow MakeCsvRow(std::string name, std::string unit, const CsvValues& values) {
  const double ratio =
      unit.starts_with("calls") ? values[0] / values[1] : values[1] / values[0];
  return {std::move(name), std::move(unit), values,
          std::isnan(ratio) ? 0 : ratio};
}

std::string FormatCsvRow(const CsvRow& row) {
  return absl::StrFormat("%s,%s,%.1f,%.1f,%.1f,%.2f", row.name, row.unit,
                         row.values[0], row.values[1], row.values[2],
                         row.ratio);
}

absl::StatusOr<CsvRows> MeasureRepeats(
    int repeat_count, absl::FunctionRef<absl::StatusOr<CsvRows>()> measure) {
  if (repeat_count == 1) return measure();
  std::vector<CsvRows> repeats(repeat_count);
  for (CsvRows& rows : repeats) {
    GEMMD_ASSIGN_OR_RETURN(rows, measure());
  }
  CsvRows output_rows;
  for (size_t i = 0; i < repeats[0].size(); ++i) {
    AppendAggregateRows(repeats, i, output_rows);
  }
  return output_rows;
}

}  // namespace gemmd::bench
