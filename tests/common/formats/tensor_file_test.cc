#include "common/formats/tensor_file.h"

#include <gmock/gmock.h>

#include <cerrno>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/common/formats/safetensors_builder.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

std::string BuildNpy(const std::string& dict, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(dict.size()) + '\0' + dict + data;
}

std::string BuildNpy(const std::string& descr, const std::string& fortran_order,
                     const std::string& shape, const std::string& data) {
  return BuildNpy(absl::StrCat("{'descr': ", descr, ", 'fortran_order': ",
                               fortran_order, ", 'shape': ", shape, ", }\n"),
                  data);
}

std::string GetElementBytes(const TensorView& view) {
  return {static_cast<const char*>(view.data),
          static_cast<size_t>(GetByteCount(view.spec))};
}

TEST(TensorFile, EveryDTypeAndRankRoundTripsInBothFormats) {
  const TemporaryDirectory directory;
  std::string data(24 * sizeof(double), '\0');
  for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i * 7);
  for (const char* file : {"t.npy", "t.safetensors"}) {
    for (const DType dtype : kDTypes) {
      if (dtype == DType::kF8E4M3 && file == "t.npy"s) continue;  // Ambiguous.
      for (const Dims& dims : {Dims{}, {5}, {0, 3}, {4, 6}, {2, 3, 4}}) {
        const TensorView saved = {{dtype, dims}, data.data()};
        SCOPED_TRACE(file + (" " + ToString(saved.spec)));
        ASSERT_TRUE(SaveTensor(directory.GetPath(file), "w\"", saved).ok());
        const auto loaded = LoadTensor(directory.GetPath(file));
        ASSERT_TRUE(loaded.ok()) << loaded.status();
        EXPECT_EQ(loaded->view.spec, saved.spec);
        EXPECT_EQ(GetElementBytes(loaded->view), GetElementBytes(saved));
      }
    }
  }
}

TEST(TensorFile, EveryEncodingOfMatrixLoadsSameElements) {
  const std::string packed = "AaBbCcDdEeFf";
  const std::string dict =
      "{'descr':'<V2','fortran_order':False,'shape':(2,3)}";
  const struct {
    const char* description;
    std::string file;
  } kTestCases[] = {
      {"ml_dtypes", BuildNpy("'<V2'", "False", "(2, 3)", packed)},
      {"loaded and saved again", BuildNpy("'|V2'", "False", "(2, 3)", packed)},
      {"Fortran order", BuildNpy("'<V2'", "True", "(2, 3)", "AaDdBbEeCcFf")},
      {"big-endian", BuildNpy("'>V2'", "False", "(2, 3)", "aAbBcCdDeEfF")},
      {"both", BuildNpy("'>V2'", "True", "(2, 3)", "aAdDbBeEcCfF")},
      {"Python 2", BuildNpy("'<V2'", "False", "(2L, 3L)", packed)},
      {"another writer",
       BuildNpy(R"({"shape":(2,3,),"fortran_order":False,"descr":"<V2"})",
                packed)},
      {"version 2", "\x93NUMPY\2\0"s + static_cast<char>(dict.size()) +
                        "\0\0\0"s + dict + packed},
      {"safetensors with an unpadded header",
       BuildRawSafetensors(
           R"({"__metadata__":{"format":"pt"},"w":{"dtype":"BF16",)"
           R"("shape":[2,3],"data_offsets":[0,12]}})",
           packed)},
  };
  const TemporaryDirectory directory;
  for (const auto& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    const auto loaded =
        LoadTensor(directory.WriteFile("a.bin", test_case.file));
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    EXPECT_EQ(loaded->view.spec, (TensorSpec{DType::kBF16, {2, 3}}));
    EXPECT_EQ(GetElementBytes(loaded->view), packed);
  }
}

TEST(TensorFile, ErrorNamesFileCauseAndFix) {
  const auto make_entry = [](const char* name, const char* type,
                             const char* shape, const char* range) {
    return absl::StrCat("\"", name, R"(":{"dtype":")", type, R"(","shape":)",
                        shape, R"(,"data_offsets":)", range, "}");
  };
  const std::string a = make_entry("a", "I8", "[2]", "[0,2]");
  const struct {
    std::string file;
    const char* expected_message;
  } kTestCases[] = {
      {"", "is empty"},
      {"1,2\n3,4\n", "numpy.loadtxt"},
      {"<!doctype html>\n", "HTML page"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\3\4....arr_0.npy", ".npz archive"},
      {"PK\3\4....archive/data.pkl", "torch.save"},
      {"\x80\2\x8a\n", "pickle"},
      {"\x1f\x8b\b", "compressed"},
      {"GGUF\3\0\0\0"s, "neither .npy nor safetensors"},
      {"\x93NUMPY\1\0\x76\0{'descr'"s, "truncated within its header"},
      {"\x93NUMPY\4\0\0\0\0\0"s, "version 4"},
      {BuildNpy("'<f4'", "False", "(2,)", "1234567"),
       "needs 8; it is truncated"},
      {BuildNpy("'<f4'", "False", "(1,)", "12345"), "one array in each file"},
      {BuildNpy("'<i8'", "False", "(1,)", "12345678"), "'<i8'; convert"},
      {BuildNpy("'<V1'", "False", "(1,)", "1"), "one-byte dtype"},
      {BuildNpy("'|O'", "False", "(1,)", ""), "pickled objects"},
      {BuildNpy("[('x', '<f4')]", "False", "(1,)", "1234"), "structured array"},
      {BuildNpy("'<f4'", "1", "(1,)", "1234"), "'fortran_order'"},
      {BuildNpy("'<f4'", "False", "(-1,)", ""), "'shape'"},
      {BuildNpy("'<f4'", "False", "(4294967296, 4294967296)", ""), "'shape'"},
      {BuildRawSafetensors("{" + a + "}", "").substr(0, 20),
       "truncated within its header"},
      {BuildRawSafetensors("{" + a + "}", "1"), "describes 2; it is truncated"},
      {BuildRawSafetensors("{" + a, "12"), "not valid JSON"},
      {BuildRawSafetensors("{" + make_entry("a", "I8", "[3]", "[0,2]") + "}",
                           "12"),
       "its shape"},
      {BuildRawSafetensors("{" + make_entry("a", "I8", "[2.0]", "[0,2]") + "}",
                           "12"),
       "a valid"},
      {BuildRawSafetensors("{" + make_entry("a", "U8", "[2]", "[0,2]") + "}",
                           "12"),
       "type U8"},
      {BuildRawSafetensors(
           "{" + a + "," + make_entry("b", "I8", "[1]", "[1,2]") + "}", "12"),
       "overlaps"},
      {BuildRawSafetensors(
           "{" + a + "," + make_entry("b", "I8", "[1]", "[2,3]") + "}", "123"),
       "contains 2 tensors"},
  };
  const TemporaryDirectory directory;
  for (const auto& test_case : kTestCases) {
    const absl::Status status =
        LoadTensor(directory.WriteFile("bad.npy", test_case.file)).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument)
        << test_case.expected_message;
    EXPECT_THAT(
        status.ToString(),
        AllOf(HasSubstr("bad.npy"), HasSubstr(test_case.expected_message)));
  }
}

TEST(File, NetworkFileSystemErrorIsInternalNotUnavailable) {
  errno = EHOSTDOWN;
  const absl::Status status = MakeFileError("open", "w");
  EXPECT_EQ(status.code(), absl::StatusCode::kInternal);
  EXPECT_THAT(status.ToString(), HasSubstr("cannot open w: Host is down"));
}

}  // namespace
}  // namespace gemmd
