# The "fuzz" preset instruments every target, and its tests run each fuzzer
# briefly. For a longer run: build-fuzz/bin/NAME_fuzzer CORPUS_DIRECTORY.
add_custom_target(fuzzers)
foreach(name checkpoint codec npy safetensors weight_store)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer
    PRIVATE gemmd_formats gemmd_inference_wire gemmd_rpc -fsanitize=fuzzer)
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(COPY seeds/${name}/ DESTINATION ${corpus})
  add_test(NAME fuzz.${name}
    COMMAND ${name}_fuzzer -seed=1 -max_total_time=15 -max_len=4096 ${corpus})
  add_dependencies(fuzzers ${name}_fuzzer)
endforeach()
target_link_libraries(weight_store_fuzzer PRIVATE gemmd_weight_store)
