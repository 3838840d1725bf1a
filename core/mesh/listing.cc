#include "core/mesh/listing.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"
#include "core/runtime/signature.h"

namespace kiln::mesh {
namespace {

using enum Operation::Kind;

class Lister {
 public:
  Lister(const Graph& graph, Traffic& traffic, const v1::NameTable& names)
      : graph_(graph), traffic_(traffic), names_(names) {}

  std::string List(const Grid& grid, const std::vector<Movement>& movements) && {
    text_ = absl::StrCat(names_.function(), ", on a mesh of ", grid.ToString(), ":\n");
    auto movement = movements.begin();
    for (int index = 0; index < std::ssize(graph_.operations); ++index) {
      for (; movement != movements.end() && movement->operation == index; ++movement)
        Add(*movement);
      Add(graph_.operations[index]);
    }
    absl::StrAppendFormat(&text_, "  %.0f bytes move between devices in all", bytes_);
    if (is_estimate_) absl::StrAppend(&text_, ", if each symbol is ", Traffic::kUsualSize);
    return text_ + "\n";
  }

 private:
  void Add(const Movement& movement) {
    const auto& [operation, tensor, move] = movement;
    const double bytes = traffic_.BytesOf(tensor, move);
    bytes_ += bytes;
    is_estimate_ |= bytes > 0 && tensor.Contains(Kind::kVar);
    absl::StrAppendFormat(&text_, "    %s %s: (%s) -> (%s), %.0f bytes\n", move.name(),
                          naming_.locals.Of(tensor), ToString(move.from), ToString(move.to), bytes);
  }

  void Add(const Operation& operation) {
    std::vector<std::string> made, read;
    for (const auto& [tensor, before, after] : operation.operands) {
      const std::string where = absl::StrCat(" (", ToString(operation.PlacementOf(tensor)), ")");
      const std::string name = naming_.locals.Of(tensor);
      if (after != kNone) made.push_back(absl::StrCat(name, ": ", TypeOf(tensor), where));
      if (before != kNone) read.push_back(name + where);
    }
    const std::string outputs = absl::StrJoin(made, ", "), inputs = absl::StrJoin(read, ", ");
    const auto applied = [&](std::string_view function) {
      return absl::StrCat(outputs, made.empty() ? "" : " = ", function, "(", inputs, ")");
    };
    std::string line;
    switch (operation.kind) {
      case kParameter:
        line = "parameter " + outputs;
        break;
      case kWeight:
        line = "weight " + outputs;
        break;
      case kNest:
      case kCall:
        line = applied(KernelCall(operation.statement).callee().name());
        break;
      case kReshape:
        line = applied("reshape");
        break;
      case kPlace:
        line = absl::StrCat(outputs, " = ", naming_.locals.Of(operation.operands[0].tensor));
        break;
      case kSize:
        return;
      case kWriteBack:
        line = "leave " + inputs;
        break;
      case kResult:
        line = "return " + inputs;
        break;
    }
    const uint32_t number =
        operation.statement ? runtime::LineOf(names_, operation.statement.origin()) : 0;
    absl::StrAppend(&text_, "  ", line, number == 0 ? "" : absl::StrCat("  # line ", number), "\n");
  }

  std::string TypeOf(Buffer tensor) {
    const auto append = [&](std::string* out, Expr extent) {
      if (AsCall(extent, Op::kCast) && extent.type() == kIndexType) extent = extent.children()[0];
      const std::optional<int64_t> constant = ConstantInt(extent);
      out->append(constant ? absl::StrCat(*constant) : PrintExpression(extent, naming_));
    };
    return absl::StrCat(Name(tensor.type()), "[", absl::StrJoin(tensor.shape(), ", ", append), "]");
  }

  const Graph& graph_;
  Traffic& traffic_;
  const v1::NameTable& names_;
  Naming naming_;
  std::string text_;
  double bytes_ = 0;
  bool is_estimate_ = false;
};

}  // namespace

std::string ListSharding(const Graph& graph, const Grid& grid,
                         const std::vector<Movement>& movements, Traffic& traffic,
                         const v1::NameTable& names) {
  return Lister(graph, traffic, names).List(grid, movements);
}

}  // namespace kiln::mesh
