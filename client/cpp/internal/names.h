#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::client {

// The first few names, as in "add, matmul and 3 more".
template <typename Named>
std::string ListNames(const std::vector<Named>& all) {
  constexpr size_t kMostListed = 12;
  if (all.empty()) return "none";
  const size_t listed = std::min(all.size(), kMostListed);
  const auto name = [](std::string* out, const Named& one) { out->append(one.name()); };
  std::string text = absl::StrJoin(std::span(all).first(listed), ", ", name);
  if (listed < all.size()) absl::StrAppend(&text, " and ", all.size() - listed, " more");
  return text;
}

}  // namespace kiln::client
