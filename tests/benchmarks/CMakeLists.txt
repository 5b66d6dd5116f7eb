gemmd_add_test(benchmarks_test
  SOURCES cpu_placement_test.cc csv_report_test.cc open_loop_test.cc
  DEPS gemmd_bench_measurement)
