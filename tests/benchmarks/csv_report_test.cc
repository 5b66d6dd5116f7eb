#include "benchmarks/service/csv_report.h"

#include <numeric>
#include <string>
#include <vector>

#include "benchmarks/service/quantiles.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gemmd::bench {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> FormatRepeats(const std::vector<CsvValues>& repeats) {
  size_t index = 0;
  const auto rows = MeasureRepeats(
      static_cast<int>(repeats.size()), [&]() -> absl::StatusOr<CsvRows> {
        return CsvRows{MakeCsvRow("row", "us", repeats[index++])};
      });
  std::vector<std::string> lines;
  for (const CsvRow& row : rows.value()) lines.push_back(FormatCsvRow(row));
  return lines;
}

TEST(MakeCsvRow, RatioExceedsOneIfGemmdIsBetter) {
  EXPECT_EQ(MakeCsvRow("row", "us", {10, 40, 0}).ratio, 4);
  EXPECT_EQ(MakeCsvRow("row", "calls/s", {40, 10, 0}).ratio, 4);
  EXPECT_EQ(MakeCsvRow("row", "calls/s", {0, 0, 0}).ratio, 0);
}

TEST(MeasureRepeats, SingleRepeatHasNoSpreadRows) {
  EXPECT_THAT(FormatRepeats({{10, 25, 5}}),
              ElementsAre("row,us,10.0,25.0,5.0,2.50"));
}

TEST(MeasureRepeats, ReportsMediansAndExtremesOfEachColumn) {
  EXPECT_THAT(
      FormatRepeats({{10, 60, 3}, {90, 45, 1}, {20, 30, 2}}),
      ElementsAre("row,us,20.0,45.0,2.0,2.25", "row_min,us,10.0,30.0,1.0,0.50",
                  "row_max,us,90.0,60.0,3.0,6.00"));
}

TEST(Quantiles, UseNearestRankAndMiddleMean) {
  std::vector<double> samples(200);
  std::iota(samples.rbegin(), samples.rend(), 1);
  EXPECT_EQ(ComputeQuantile(samples, 0.99), 198);
  EXPECT_EQ(ComputeQuantile(samples, 1), 200);
  EXPECT_EQ(ComputeMedian(samples), 100.5);
}

}  // namespace
}  // namespace gemmd::bench
