// The functions of the language that the table of operators does not generate.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "core/formats/script/context.h"

namespace kiln::script {

// The elaborated arguments of one call. It refers to `operands`, in which the named ones come last
// and are `at` their kKeyword. A method's object is the first.
class Arguments {
 public:
  Arguments(Context& context, const Syntax& call, std::span<const Operand> operands,
            size_t positional)
      : context_(context), call_(call), operands_(operands), positional_(positional) {}

  const Syntax& call() const { return call_; }
  // The last part of the callee's name.
  std::string_view name() const { return call_[0].text; }
  std::span<const Operand> positional() const { return operands_.first(positional_); }
  std::span<const Operand> named() const { return operands_.subspan(positional_); }

  // Matches them to parameters as Python does. The first `required` must be given; another that is
  // not given is None, and `at` the call. `ty=` is the fork's word for `dtype=`.
  template <size_t kCount>
  std::array<Operand, kCount> Bind(const std::string_view (&parameters)[kCount],
                                   size_t required) const {
    std::array<Operand, kCount> bound;
    Bind(parameters, required, bound);
    return bound;
  }
  void Bind(std::span<const std::string_view> parameters, size_t required,
            std::span<Operand> bound) const;
  // For a builder that reads the positional ones itself.
  template <size_t kCount>
  std::array<Operand, kCount> BindNamed(const std::string_view (&parameters)[kCount]) const {
    return Arguments(context_, call_, named(), 0).Bind(parameters, 0);
  }
  // For a builder that takes any number, and none by name.
  std::span<const Operand> Variadic() const;

 private:
  Context& context_;
  const Syntax& call_;
  std::span<const Operand> operands_;
  size_t positional_;
};

// It gives a value, adds to the current suite, block or function, or says what the statement around
// it is to make.
struct Builder {
  enum Needs : uint8_t { kNothing, kSuite, kBlock };

  Namespace space;
  std::string_view name;
  Meaning (*build)(Context& context, const Arguments& arguments);
  Needs needs = kNothing;
  // Between spaces.
  std::string_view aliases;
};

// For what says nothing that Kiln needs.
inline Meaning BuildNothing(Context& /*context*/, const Arguments& /*arguments*/) { return None(); }

// One for each file of this folder. graph.cc has two.
std::span<const Builder> BufferBuilders();
std::span<const Builder> GpuBuilders();
std::span<const Builder> GraphBuilders();
std::span<const Builder> GraphTypeBuilders();
std::span<const Builder> LayoutBuilders();
std::span<const Builder> MeshBuilders();
std::span<const Builder> MethodBuilders();
std::span<const Builder> PythonBuilders();
std::span<const Builder> StatementBuilders();
std::span<const Builder> TileBuilders();
std::span<const Builder> ValueBuilders();

// Of values.cc: T.float32(x), T.int32() and T.handle("float32").
Meaning CallType(Context& context, Type type, const Arguments& arguments);
// Of python.cc: Python's float().
Meaning ToFloat(Context& context, const Operand& operand);
// Of statements.cc: T.LetStmt, and the classic T.let.
Meaning CallLet(Context& context, const Arguments& arguments);
// Of methods.cc: what to pass for a parameter that its function views, and so takes to be
// laid out as it is declared.
Node PassToView(Context& context, const Operand& argument, Buffer parameter);
// Of gpu.cc: `T.ptx.so_far.attribute`, and a call of one.
Meaning ExtendInstruction(Context& context, const Syntax& attribute, std::string_view so_far);
Meaning CallInstruction(Context& context, std::string_view name, const Arguments& arguments);

// Of meshes.cc. The mesh may be cited by a string. Null after a mistake.
DistributionAttrs ToDistribution(Context& context, const Operand& device_mesh,
                                 const Operand& placement);

// Kiln ignores a tensor's `align`, the factor of `offset_factor`, and all after `byte_offset`.
struct BufferArguments {
  Operand shape, dtype, data, strides, elem_offset, scope, align, offset_factor, layout,
      byte_offset;
};
// Of buffers.cc.
BufferType DescribeBuffer(Context& context, const BufferArguments& given);
// Of buffers.cc: a buffer of that type, for a parameter or a declaration.
Buffer NameBuffer(Context& context, const BufferType& type, std::string_view name, uint32_t line);

}  // namespace kiln::script
