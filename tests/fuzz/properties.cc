#include "tests/fuzz/properties.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "core/formats/canonical.h"
#include "core/formats/compare.h"
#include "core/formats/printer.h"
#include "core/formats/protobuf/wire.h"
#include "core/formats/source.h"

namespace kiln {
namespace {

// Without the functions' names, which printing changes if Python does not allow them.
std::multiset<std::string> DigestsOf(const v1::CanonicalModule& module) {
  std::multiset<std::string> digests;
  for (const v1::CanonicalFunction& function : module.functions())
    digests.insert(function.digest());
  return digests;
}

std::string FindFaultInRefusal(const ReadResult& result) {
  if (result.diagnostics.empty()) return "it is refused without a diagnostic";
  for (const Diagnostic& diagnostic : result.diagnostics) {
    // Protobuf refuses to parse a string that is not UTF-8.
    v1::Diagnostic sent;
    sent.set_message(diagnostic.message + diagnostic.source_line);
    if (!v1::Diagnostic().ParseFromString(sent.SerializeAsString())) return "bad UTF-8 is quoted";
  }
  return "";
}

std::string FindFaultInCopy(Module module, const v1::CanonicalModule& canonical,
                            std::string_view source) {
  Store store;
  const ReadResult copy = ReadSource(store, source);
  if (!copy.module) {
    return absl::StrCat("is refused: ", copy.diagnostics[0].message, "\n",
                        copy.diagnostics[0].source_line);
  }
  const v1::CanonicalModule again = Canonicalize(copy.module);
  const std::optional<Difference> difference = FindDifference(module, copy.module);
  if (again.weights_size() != canonical.weights_size()) return "loses or gains a weight's bytes";
  if (difference.has_value() == (again.digest() == canonical.digest())) {
    return "makes FindDifference and the digest disagree";
  }
  if (DigestsOf(again) == DigestsOf(canonical)) return "";
  return absl::StrCat("differs at ", difference->path, ":\n", difference->a.text, "\n",
                      difference->b.text);
}

}  // namespace

std::string FindFault(std::string_view source) {
  Store store;
  const ReadResult result = ReadSource(store, source);
  if (!result.module) return FindFaultInRefusal(result);
  if (!result.diagnostics.empty()) return "it is accepted with a diagnostic";
  const v1::CanonicalModule canonical = Canonicalize(result.module);
  for (const v1::CanonicalFunction& function : canonical.functions()) {
    const absl::Status loaded = LoadCanonical(store, function.ir()).status();
    if (!loaded.ok()) return std::string(loaded.message());
  }
  const std::string script = PrintScript(result.module);
  for (const auto& [form, copy] :
       {std::pair("print", script), std::pair("wire form", WriteWire(result.module))}) {
    const std::string fault = FindFaultInCopy(result.module, canonical, copy);
    if (!fault.empty()) return absl::StrCat(script, "\nIts ", form, " ", fault);
  }
  return "";
}

}  // namespace kiln
