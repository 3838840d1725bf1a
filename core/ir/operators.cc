#include "core/ir/operators.h"

#include <bit>
#include <cmath>
#include <functional>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/ir/expansions.h"
#include "core/ir/rules/gpu_rules.h"
#include "core/ir/rules/tile_meanings.h"

namespace kiln {
namespace {

using Args = std::span<const Value>;
using S = OperatorSignature;
using enum Takes;

constexpr S Pair(Takes takes, S::Result result = S::kSame) {
  return {{{"a", takes}, {"b", takes}}, result};
}

constexpr S kArithmetic = Pair(kNumber);
constexpr S kAnyBinary = Pair(kValue);
constexpr S kIntegerBinary = Pair(kInteger);
constexpr S kBitwise = Pair(kIntegerOrBool);
constexpr S kComparison = Pair(kValue, S::kBool);
constexpr S kFloatUnary = {{{"x", kFloat}}};
constexpr S kFloatBinary = {{{"x", kFloat}, {"y", kFloat}}};
constexpr S kFloatTernary = {{{"a", kFloat}, {"b", kFloat}, {"c", kFloat}}};
constexpr S kChoice = {{{"condition", kCondition}, {"a", kValueOrPointer}, {"b", kValueOrPointer}}};
constexpr S kNamedCall = {{{"name", kText}, {"args", kAnything, Parameter::kMany}}, S::kGiven};
constexpr S kRegion = {{{"hints", kAnything, Parameter::kMany}}, S::kVoid};
constexpr S kUnchecked = {{{"args", kAnything, Parameter::kMany}}, S::kComputed};

constexpr Parameter Exact(std::string_view name, Type type, std::optional<int> fallback = {}) {
  return {.name = name, .takes = kExact, .type = type, .fallback = fallback};
}
constexpr Parameter OneOf(std::string_view name, std::string_view choices) {
  return {.name = name, .takes = kText, .choices = choices};
}

constexpr Parameter Float(std::string_view name) { return Exact(name, Type::kFloat32); }
constexpr Parameter Float2(std::string_view name) { return Exact(name, Type::kUInt64); }
constexpr Parameter Packed(std::string_view name) { return Exact(name, Type::kUInt32); }
constexpr Parameter InShared(std::string_view name) {
  return {.name = name, .takes = kSharedAddress, .type = Type::kUInt32};
}

constexpr Parameter kMask = Packed("mask");
constexpr Parameter kPredicate = {"predicate", kCondition};
constexpr Parameter kReduction = OneOf("op", "sum max min");
constexpr Parameter kWidth = {.name = "width", .takes = kLiteral, .fallback = 32};
constexpr Parameter kScratch = {"scratch", kDestination};
constexpr S kProcedure = {{}, S::kVoid};
constexpr S kId = {{}, Type::kInt32};
constexpr S kAlongAxis = {{OneOf("axis", "x y z")}, Type::kInt32};
constexpr S kShuffling = {{kMask,
                           {"value", kValue},
                           Exact("lane", Type::kInt32),
                           Exact("width", Type::kInt32, 32),
                           Exact("warp_size", Type::kInt32, 32)}};
constexpr S kLaneReduction = {{kMask, Packed("value")}, Type::kUInt32};
constexpr S kPhaseWait = {{InShared("bar"), Exact("phase", Type::kInt32)}, S::kVoid};
constexpr S kCopying = {{{"src_addr", kPointer}, {"dst_addr", kDestination}}, S::kVoid};
constexpr S kDescribing = {
    {{"desc", kDestination}, InShared("addr"), Packed("ldo"), Packed("sdo"), Packed("swizzle")},
    S::kVoid};

constexpr Parameter Also(Parameter parameter, std::string_view alias) {
  parameter.alias = alias;
  return parameter;
}
constexpr Parameter Input(std::string_view name, std::string_view alias = "") {
  return Also({name, kTileOrScalar}, alias);
}
constexpr Parameter Omissible(std::string_view name, Takes takes, std::string_view omitted) {
  return {.name = name, .takes = takes, .omitted = omitted};
}
constexpr Parameter Flag(std::string_view name) { return Omissible(name, kLiteral, "False"); }
constexpr Parameter ReducedAxes(std::string_view name) { return Omissible(name, kAxes, "-1"); }

constexpr Parameter kDst = {"dst", kWrittenTile};
constexpr Parameter kRed = Also({"red", kWrittenTile}, "reduce_output");
constexpr Parameter kSrc = {"src", kTile};
constexpr Parameter kSrcOrDst = Omissible("src", kTile, "None");
constexpr Parameter kBias = Omissible("bias", kTileOrScalar, "None");
constexpr Parameter kScale = Omissible("scale", kTileOrScalar, "None");
constexpr Parameter kAccum = Omissible("accum", kCondition, "False");
constexpr Parameter kReduceOp = OneOf("reduce_op", "sum max min");
constexpr Parameter kThePipeline = {"pipeline", kPipeline};
constexpr std::string_view kBinaryTiles = "add sub mul fdiv maximum minimum";
constexpr S kTileCopying = {{kDst, kSrc}, S::kVoid};
constexpr S kTileFilling = {{kDst, {"value", kValue}}, S::kVoid};
constexpr S kOfPipeline = {{kThePipeline}, S::kVoid};

constexpr std::string_view kNoTcgenDescriptors =
    "tcgen05 needs sm_100a, and Kiln does not encode its instruction descriptors; give the bits";
constexpr std::string_view kNoProfiler =
    "Kiln links no profiler; time a launch with `kiln bench`, or read T.cuda.clock64()";
constexpr std::string_view kNoRuntime =
    "kernels run without TVM's runtime; call a function of the module as Module.f(...)";
constexpr std::string_view kNoAbi =
    "it belongs to TVM's calling convention; give Kiln the function from before MakePackedAPI";

// Floats are computed in double and rounded once more, which is exact for + - * / and sqrt.
template <auto kFunction>
Value Unary(Type type, Args args) {
  return Value::FromDouble(type, kFunction(args[0].AsDouble()));
}

template <auto kFunction>
Value Binary(Type type, Args args) {
  return Value::FromDouble(type, kFunction(args[0].AsDouble(), args[1].AsDouble()));
}

template <auto kFunction>
Value OnBits(Type type, Args args) {
  return Value::FromBits(type, kFunction(args[0].bits, args[1].bits));
}

template <auto kFunction>
Value Wrapping(Type type, Args args) {
  return IsFloat(type) ? Binary<kFunction>(type, args) : OnBits<kFunction>(type, args);
}

template <auto kFunction>
Value Dividing(Type type, Args args) {
  return Value::FromInt(type, args[1].bits == 0 ? 0 : kFunction(args[0].AsInt(), args[1].AsInt()));
}

template <auto kFunction>
Value Comparing(Type /*type*/, Args args) {
  return {Type::kBool, IsFloat(args[0].type) ? kFunction(args[0].AsDouble(), args[1].AsDouble())
                                             : kFunction(args[0].AsInt(), args[1].AsInt())};
}

template <auto kPrefersFirst>
Value Choosing(Type type, Args args) {
  return Comparing<kPrefersFirst>(type, args).bits != 0 ? args[0] : args[1];
}

template <auto kFunction>
Value Shifting(Type type, Args args) {
  const auto count = static_cast<int>(args[1].bits % Bits(type));
  return Value::FromInt(type, kFunction(args[0].AsInt(), count));
}

template <auto kFunction>
Value Counting(Type type, Args args) {
  const Value operand = args[0].ConvertTo(StorageType(args[0].type));
  return Value::FromInt(type, kFunction(operand.bits, Bits(operand.type)));
}

Value Choice(Type /*type*/, Args args) { return args[0].bits != 0 ? args[1] : args[2]; }

Value Complement(Type type, Args args) {
  return Value::FromBits(type, type == Type::kBool ? args[0].bits ^ 1 : ~args[0].bits);
}

Value Magnitude(Type type, Args args) {
  if (IsFloat(type)) return {type, args[0].bits & ~FloatFormat(type).sign};
  return args[0].AsInt() < 0 ? Value::FromInt(type, -args[0].AsInt()) : args[0];
}

Value FusedMultiplyAdd(Type type, Args args) {
  const double a = args[0].AsDouble(), b = args[1].AsDouble(), c = args[2].AsDouble();
  if (type == Type::kFloat64) return Value::FromDouble(type, std::fma(a, b, c));
  return Value::FromDouble(
      type, std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c)));
}

Value Neighbour(Type type, Args args) {
  const double x = args[0].AsDouble(), y = args[1].AsDouble();
  if (std::isnan(x) || std::isnan(y)) return Value::FromDouble(type, NAN);
  if (x == y) return args[1];
  if (x == 0) return {type, (args[1].bits & FloatFormat(type).sign) | 1};
  return {type, (x < y) == (x > 0) ? args[0].bits + 1 : args[0].bits - 1};
}

WideInt Part(Value word, Type type, int index) {
  return Value::FromBits(type, word.bits >> (index * Bits(type))).AsInt();
}

Value IntegerDot(Args args, Type a, Type b) {
  WideInt sum = args[0].AsInt();
  for (int i = 0; i < 32 / Bits(a); ++i) sum += Part(args[1], a, i) * Part(args[2], b, i);
  return Value::FromInt(args[0].type, sum);
}

Value ByteDot(Type /*type*/, Args args) {
  const auto byte = [](Value is_signed) {
    return is_signed.bits != 0 ? Type::kInt8 : Type::kUInt8;
  };
  return IntegerDot(args, byte(args[3]), byte(args[4]));
}

Value ShortDot(Type /*type*/, Args args) { return IntegerDot(args, Type::kInt16, Type::kInt16); }

Value BFloat16Dot(Type type, Args args) {
  const auto flushed = [](double x) {
    return static_cast<float>(std::fabs(x) < 0x1p-126 ? std::copysign(0.0, x) : x);
  };
  float sum = flushed(args[0].AsDouble());
  for (const int shift : {16, 0}) {
    const auto half = [&](Value word) {
      return flushed(Value::FromBits(Type::kBFloat16, word.bits >> shift).AsDouble());
    };
    sum = flushed(std::fma(half(args[1]), half(args[2]), sum));
  }
  return Value::FromDouble(type, sum);
}

int Exponent(double n) { return static_cast<int>(Value::FromDouble(Type::kInt32, n).AsInt()); }

constexpr auto kOperators = [] {
  std::array<OperatorInfo, kOperatorCount> all;
  std::string_view family;
#define KILN_FAMILY(name) family = name;
#define KILN_OPERATOR(id, ...)                      \
  all[static_cast<size_t>(Op::id)] = {__VA_ARGS__}; \
  all[static_cast<size_t>(Op::id)].family = family;
#include "core/ir/operators.def"
  return all;
}();

absl::flat_hash_map<std::string_view, Op> OperatorsByName() {
  absl::flat_hash_map<std::string_view, Op> all;
  for (size_t i = 0; i < kOperatorCount; ++i) {
    all.emplace(kOperators[i].name, static_cast<Op>(i));
    for (const std::string_view alias :
         absl::StrSplit(kOperators[i].aliases, ' ', absl::SkipEmpty())) {
      all.emplace(alias, static_cast<Op>(i));
    }
  }
  return all;
}

bool IsLoose(const Parameter& parameter) { return parameter.count != Parameter::kOne; }

}  // namespace

bool OperatorSignature::Admits(size_t operands) const {
  const auto loose = std::ranges::find_if(parameters(), IsLoose);
  if (loose == parameters().end()) return operands == count_;
  return operands + 1 >= count_ && (loose->count == Parameter::kMany || operands <= count_);
}

const Parameter& OperatorSignature::ParameterOf(size_t operand, size_t operands) const {
  const size_t loose = std::ranges::find_if(parameters(), IsLoose) - parameters().begin();
  if (operand < loose) return parameters_[operand];
  const size_t after = operands - 1 - operand;
  return parameters_[after + loose + 1 < count_ ? count_ - 1 - after : loose];
}

std::span<const OperatorInfo> Operators() { return kOperators; }

std::optional<Op> FindOperator(std::string_view name) {
  static const absl::NoDestructor kByName(OperatorsByName());
  const auto found = kByName->find(name);
  return found == kByName->end() ? std::nullopt : std::optional(found->second);
}

std::string Describe(const Parameter& parameter) {
  switch (parameter.takes) {
    case kValue:
      return "a number or a bool";
    case kValueOrPointer:
      return "a value";
    case kNumber:
      return "a number";
    case kFloat:
      return "a float";
    case kInteger:
    case kIndex:
      return "an integer";
    case kIntegerOrBool:
      return "an integer or a bool";
    case kBool:
    case kCondition:
      return "a bool";
    case kLiteral:
      return parameter.omitted.empty() ? "a constant integer" : "True or False";
    case kVector:
      return "a vector or a scalar";
    case kPointer:
      return "a pointer";
    case kDestination:
      return "a pointer to write through";
    case kExact:
      return absl::StrCat(IsSigned(parameter.type) ? "an " : "a ", Name(parameter.type));
    case Takes::kSharedAddress:
      return "a pointer to shared memory, or its uint32 address";
    case kElement:
      return "an element of a buffer";
    case kBuffer:
      return "a buffer";
    case kText:
      if (parameter.choices.empty()) return "a string";
      return absl::StrCat("one of '", absl::StrReplaceAll(parameter.choices, {{" ", "', '"}}), "'");
    case kType:
      return "a type";
    case kAnything:
      return "anything";
    case kWrittenTile:
      return "a buffer or a region to write";
    case kTile:
      return "a buffer or a region";
    case kTileOrScalar:
      return "a buffer, a region or a scalar";
    case kAxes:
      return "an axis or a list of axes";
    case kFormula:
      return "a lambda of indices that gives a bool";
    case kPipeline:
      return "a pipeline";
  }
}

}  // namespace kiln
