#include "client/cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "indicators/progress_bar.hpp"

namespace kiln::client {
namespace {

constexpr size_t kWidth = 30;
constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr uint64_t kMiB = 1 << 20;

void Draw(const Progress& progress) {
  switch (progress.doing) {
    case Progress::Doing::kNothing:
      return EraseBar();
    case Progress::Doing::kCompiling:
      return DrawBar("compiling", progress.done, progress.total, "kernels");
    case Progress::Doing::kSending:
      return DrawBar("sending", progress.done / kMiB, progress.total / kMiB, "MiB");
    case Progress::Doing::kReceiving:
      return DrawBar("receiving", progress.done / kMiB, progress.total / kMiB, "MiB");
  }
}

}  // namespace

void DrawBar(std::string_view doing, uint64_t done, uint64_t total, std::string_view unit) {
  namespace option = indicators::option;
  std::string count;
  if (total != 0) {
    count = absl::StrCat(done, "/", total, " ", unit);
  } else if (done != 0) {
    count = absl::StrCat(done, " ", unit);
  }
  // The library pads to stdout's width and ends a full bar's line, so it draws aside.
  std::ostringstream line;
  indicators::ProgressBar bar(
      option::Stream{line}, option::BarWidth{kWidth}, option::PrefixText{absl::StrCat(doing, " ")},
      option::PostfixText{count}, option::MaxProgress{std::max<size_t>(total, 1)});
  bar.set_progress(std::min(done, total));
  std::cerr << absl::StrCat(kEraseLine, absl::StripAsciiWhitespace(line.view()));
}

void EraseBar() { std::cerr << kEraseLine; }

ProgressCallback TerminalProgress() { return isatty(STDERR_FILENO) != 0 ? Draw : nullptr; }

}  // namespace kiln::client
