// Everything that a script may name without defining it: T.*, I.*, range.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "core/formats/script/context.h"

namespace kiln::script {

// The elaborated arguments of one call. It refers to `operands`, in which the named ones come last
// and are `at` their kKeyword.
class Arguments {
 public:
  Arguments(Context& context, const Syntax& call, std::span<const Operand> operands,
            size_t positional)
      : context_(context), call_(call), operands_(operands), positional_(positional) {}

  const Syntax& call() const { return call_; }
  // The last part of the callee's name.
  std::string_view name() const { return call_[0].text; }

  // Matches them to parameters as Python does. The first `required` must be given; another that is
  // not given is None.
  template <size_t kCount>
  std::array<Operand, kCount> Bind(const std::string_view (&parameters)[kCount],
                                   size_t required) const {
    std::array<Operand, kCount> bound;
    Bind(parameters, required, bound);
    return bound;
  }
  // For a builder that takes any number, and none by name.
  std::span<const Operand> Variadic() const;

 private:
  void Bind(std::span<const std::string_view> parameters, size_t required,
            std::span<Operand> bound) const;

  Context& context_;
  const Syntax& call_;
  std::span<const Operand> operands_;
  size_t positional_;
};

// A function of the language. It gives a value, adds to the Context's function or block, or says
// what the statement around it is to make.
struct Builder {
  enum Place : uint8_t { kAnywhere, kInFunction, kInBlock };

  Namespace space;
  std::string_view name;
  Meaning (*build)(Context& context, const Arguments& arguments);
  Place place = kAnywhere;
};

// The builders of statements and of their parts, in statement_builders.cc.
std::span<const Builder> StatementBuilders();

// Null if there is none. Types and the operators of operators.def are members of T.
const Meaning* FindMember(Namespace space, std::string_view name);

// Calls a builder, a type or a decorator.
Meaning Invoke(Context& context, const Operand& callee, const Arguments& arguments);

}  // namespace kiln::script
