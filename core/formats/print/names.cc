#include "core/formats/print/names.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/formats/common/python.h"

namespace kiln {
namespace {

// The nearest thing to `name` that Python allows as one.
std::string AsIdentifier(std::string_view name, std::string_view if_empty) {
  if (name.empty()) return std::string(if_empty);
  std::string identifier = absl::ascii_isdigit(name[0]) ? "_" : "";
  bool is_kept = true;
  for (; !name.empty(); name.remove_prefix(1)) {
    if (!python::IsContinuationByte(name[0])) {
      is_kept = python::StartsWithNameByte(name);
      if (!is_kept) identifier += '_';
    }
    if (is_kept) identifier += name[0];
  }
  return python::IsKeyword(identifier) ? identifier + "_" : identifier;
}

std::string StemOf(Node node) {
  if (node.Is<Function>()) return AsIdentifier(Function(node).name(), "main");
  return AsIdentifier(NameOf(node), node.Is<Var>() ? "v" : "buffer");
}

}  // namespace

std::string Names::Bind(Node node) {
  if (!chosen_.contains(node)) bound_.push_back(node);
  return Of(node);
}

std::string Names::Of(Node node) {
  const auto [entry, is_new] = chosen_.try_emplace(node);
  if (is_new) entry->second = Choose(node);
  return entry->second;
}

std::string Names::Choose(Node node) {
  const std::string stem = StemOf(node);
  std::string name = stem;
  while (!taken_.insert(name).second) name = absl::StrCat(stem, "_", ++suffixes_[stem]);
  return name;
}

NameScope::~NameScope() {
  for (Nodes& bound = names_.bound_; bound.size() > outer_; bound.pop_back()) {
    names_.taken_.erase(names_.chosen_.extract(bound.back()).mapped());
  }
}

}  // namespace kiln
