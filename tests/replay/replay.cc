// Prints all that the compiler makes of some sources, so that two builds' output can be compared.
#include <fstream>
#include <iostream>
#include <iterator>
#include <span>
#include <string>
#include <string_view>

#include "core/compiler.h"

namespace kiln {
namespace {

void PrintListing(const absl::StatusOr<v1::Listing>& listing) {
  if (!listing.ok()) {
    std::cout << listing.status().message() << "\n";
    return;
  }
  std::cout << listing->text();
  for (const v1::Refusal& refusal : listing->refusals()) {
    std::cout << "node " << refusal.node() << ": " << refusal.message() << "\n";
  }
}

void Replay(const v1::Source& source, std::string_view target, std::string_view stage) {
  const v1::CanonicalModule module = DigestSource(source);
  for (const v1::Diagnostic& mistake : module.diagnostics()) {
    std::cout << mistake.line() << ":" << mistake.column() << ": " << mistake.code() << ": "
              << mistake.message() << "\n";
  }
  for (const v1::CanonicalFunction& function : module.functions()) {
    std::cout << "--- " << function.names().function() << " " << function.digest() << "\n";
    PrintListing(Show(function, target, {}, {.stage = stage}));
  }
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) {
  const std::span<char*> arguments(argv, argc);
  if (arguments.size() < 4) {
    std::cerr << "Usage: replay TARGET STAGE FILE...\n";
    return 2;
  }
  for (const char* path : arguments.subspan(3)) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
      std::cerr << "cannot read " << path << "\n";
      return 2;
    }
    kiln::v1::Source source;
    source.set_data(std::string(std::istreambuf_iterator<char>(file), {}));
    std::cout << "=== " << path << "\n";
    kiln::Replay(source, arguments[1], arguments[2]);
  }
}
