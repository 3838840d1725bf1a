#include "core/formats/script/builders/builders.h"

#include <algorithm>
#include <utility>

#include "core/formats/common/spellings.h"

namespace kiln::script {

void Arguments::Bind(std::span<const std::string_view> parameters, size_t required,
                     std::span<Operand> bound) const {
  if (positional_ > parameters.size()) {
    context_.Fail(*operands_[parameters.size()].at, kArgumentCount, "too many arguments for ",
                  name());
  }
  std::ranges::copy(operands_.first(std::min(positional_, bound.size())), bound.begin());
  for (const Operand& operand : named()) {
    if (!context_.Spend(call_, parameters.size() / 32)) break;
    const std::string_view keyword = operand.at->text;
    auto found = std::ranges::find(parameters, keyword);
    if (found == parameters.end() && keyword == "ty")
      found = std::ranges::find(parameters, "dtype");
    if (found == parameters.end()) {
      Suggestion suggestion(keyword);
      if (context_.Wants(*operand.at)) {
        for (const std::string_view parameter : parameters) suggestion.Consider(parameter);
      }
      context_.Fail(*operand.at, kUnknownKeyword, name(), " has no argument named '", keyword, "'",
                    suggestion.Text());
    } else if (std::exchange(bound[found - parameters.begin()], operand).at != nullptr) {
      context_.Fail(*operand.at, kArgumentCount, "the argument '", *found, "' is given twice");
    }
  }
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i].at != nullptr) continue;
    bound[i].at = &call_;
    if (i >= required) continue;
    context_.Fail(call_, kArgumentCount, name(), " needs the argument '", parameters[i], "'");
  }
}

std::span<const Operand> Arguments::Variadic() const {
  if (!named().empty()) {
    context_.Fail(*named()[0].at, kUnknownKeyword, name(), " takes no arguments by name");
  }
  return positional();
}

}  // namespace kiln::script
