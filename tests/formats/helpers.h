#pragma once

#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/formats/canonical.h"
#include "core/formats/printer.h"
#include "core/formats/source.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/fuzz/properties.h"

namespace kiln {

// data/NAME.json is what TVM 0.27 saves for data/NAME.txt, less its spans, and NAME_025.json what
// 0.25 does.
inline std::string DataFile(std::string_view name) {
  std::ifstream file(absl::StrCat("tests/formats/data/", name));
  EXPECT_TRUE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string Sampler(std::string_view extension) {
  return DataFile(absl::StrCat("sampler.", extension));
}

// A function whose body starts on line 3, in column 5.
inline std::string Kernel(std::string_view body) {
  return absl::StrCat(R"(@T.prim_func
def f(A: T.Buffer((8,)), N: T.Buffer((8, 8), "int32"), i: T.int32, u: T.uint8, x: T.float32, h: T.float16, d: T.float64):
    )",
                      absl::StrReplaceAll(body, {{"\n", "\n    "}}), "\n");
}

inline std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

// Fails the test, and gives a module of one empty function, if the source is refused.
inline Module MustRead(Store& store, std::string_view source) {
  const ReadResult result = ReadSource(store, source);
  if (result.module) return result.module;
  const Diagnostic& first = result.diagnostics.at(0);
  ADD_FAILURE() << first.line << ": " << first.message << "\n" << first.source_line;
  return ReadSource(store, Kernel("pass")).module;
}

inline std::string DigestOf(std::string_view source) {
  Store store;
  return Canonicalize(MustRead(store, source)).digest();
}

// "line:column: message", or "accepted".
inline std::string RefusalOf(std::string_view source) {
  Store store;
  const ReadResult result = ReadSource(store, source);
  if (result.module) return "accepted";
  const Diagnostic& first = result.diagnostics.at(0);
  return absl::StrCat(first.line, ":", first.column, ": ", first.message);
}

inline void ExpectPrintsFaithfully(std::string_view source) {
  EXPECT_EQ(RefusalOf(source), "accepted") << source.substr(0, 2000);
  EXPECT_EQ(FindFault(source), "");
}

}  // namespace kiln
