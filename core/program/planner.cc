#include "core/program/planner.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/program/callees.h"
#include "core/program/constants.h"
#include "core/program/liveness.h"
#include "core/program/rewrites.h"
#include "core/program/storages.h"
#include "core/runtime/plan.h"
#include "core/runtime/signature.h"
#include "core/signature.h"
#include "core/size_writer.h"

namespace kiln {
namespace {

// Sizes are written out in full wherever they are used.
constexpr uint32_t kMostSizeNodes = 4096;

using Step = v1::Plan::Step;

std::optional<int64_t> ConstantOf(const v1::Size& size) {
  if (std::ranges::any_of(size.steps(), &v1::Size::Step::has_slot)) return std::nullopt;
  return runtime::EvaluateSize(size, {});
}

class Planner {
 public:
  explicit Planner(Function program)
      : program_(program), storages_(program), simplifier_(program) {}

  absl::StatusOr<v1::KernelImage> Run() && {
    AddParameters();
    for (const Stmt statement : storages_.statements()) {
      statement_ = statement;
      if (statement_.Is<KernelCall>()) KILN_RETURN_IF_ERROR(AddCall(statement_));
      if (statement_.Is<Weight>()) AddWeight(statement_);
      if (statement_.Is<Reshaped>()) AddAlias(statement_);
      if (statement_.Is<Exchange>()) AddExchange(statement_);
      if (statement_.Is<Let>()) AddLet(statement_);
      if (statement_.Is<Assert>()) AddAssert(statement_);
      if (statement_.Is<Yield>()) AddResults(Yield(statement_).value(), *plan_.mutable_grouping());
      if (!refused_.refusals().empty()) return std::move(refused_);
    }
    FreeAfterLastUse(plan_);
    v1::KernelImage image;
    *image.mutable_signature() = SignatureOf(program_);
    // So that the plan alone says which of a step's arguments overlap.
    image.mutable_signature()->set_noalias(true);
    *image.mutable_plan() = std::move(plan_);
    return image;
  }

 private:
  void AddParameters() {
    plan_.set_slots(slots_.size() + 1);
    for (const Node parameter : program_.parameters()) {
      if (parameter.Is<Buffer>()) Declare(parameter).set_parameter(slots_.at(parameter));
    }
  }

  void AddWeight(Weight weight) {
    Declare(weight.buffer()).set_weight(weight.origin());
    uint32_t& index = tensors_.at(weight.buffer());
    if (storages_.IsWritten(weight.buffer())) index = AddCopy(index);
  }

  void AddAlias(Reshaped reshaped) {
    const uint32_t source = tensors_.at(reshaped.source());
    Declare(reshaped.buffer()).set_alias(runtime::RootOf(plan_, source));
    if (CountElements(reshaped.source(), simplifier_) ==
        CountElements(reshaped.buffer(), simplifier_)) {
      return;
    }
    const auto count = [&](Buffer buffer) {
      Nodes extents;
      for (const Expr extent : buffer.shape()) extents.push_back(Convert(kIndexType, extent));
      return SizeOf(Product(program_.store(), extents));
    };
    AddCheck(count(reshaped.source()), count(reshaped.buffer()),
             "a reshape must keep the number of elements");
  }

  void AddLet(Let let) {
    if (!let.value().has_load()) {
      const Expr value = Substitute(let.value(), lets_);
      lets_[let.var()] = value;
      return;
    }
    const Load load = Collect<Load>(let.value()).front();
    v1::Plan::Fetch& fetch = *AddStep().mutable_fetch();
    fetch.set_tensor(tensors_.at(load.buffer()));
    for (const Expr index : load.indices()) *fetch.add_indices() = SizeOf(index);
    fetch.set_slot(slots_[let.var()] = plan_.slots());
    plan_.set_slots(plan_.slots() + 1);
  }

  void AddAssert(Assert assertion) {
    const std::span<const Node> sides = assertion.condition().children();
    AddCheck(SizeOf(sides[0]), SizeOf(sides[1]), assertion.message());
  }

  void AddCheck(v1::Size a, v1::Size b, std::string_view message) {
    if (a.SerializeAsString() == b.SerializeAsString()) return;
    if (const auto left = ConstantOf(a), right = ConstantOf(b); left && right) {
      if (left != right) Refuse(message, ": ", *left, " is not ", *right);
      return;
    }
    v1::Plan::Check& check = *AddStep().mutable_check();
    *check.mutable_a() = std::move(a);
    *check.mutable_b() = std::move(b);
    check.set_message(message);
  }

  absl::Status AddCall(KernelCall call) {
    Step step;
    step.set_node(call.origin());
    DeclareResults(call.results(), step);
    KILN_ASSIGN_OR_RETURN(const uint32_t callee, callees_.IndexOf(call.callee()));
    step.mutable_call()->set_callee(callee);
    for (const Expr argument : call.args()) *step.mutable_call()->add_arguments() = Pass(argument);

    const bool runs_once = !call.results().empty() && constants_.Contains(call.results()[0]);
    *(runs_once ? plan_.add_setup() : plan_.add_steps()) = std::move(step);
    return absl::OkStatus();
  }

  void AddExchange(Exchange exchange) {
    Step& step = AddStep();
    DeclareResults(exchange.results(), step);
    const auto describe = [&](Shipment shipment, v1::Plan::Shipment& described) {
      described.set_member(shipment.member());
      described.set_tensor(tensors_.at(shipment.buffer()));
      *described.mutable_begin() = SizeOf(shipment.elements().begin());
      *described.mutable_count() = SizeOf(shipment.elements().extent());
    };
    v1::Plan::Exchange& planned = *step.mutable_exchange();
    for (const Shipment sent : exchange.sends()) describe(sent, *planned.add_sends());
    for (const Shipment received : exchange.receives()) describe(received, *planned.add_receives());
  }

  // The verifier has bounded the nesting.
  void AddResults(Node value, v1::Grouping& grouping) {
    if (const Tuple tuple = value.As<Tuple>()) {
      grouping.set_tuple(true);
      for (const Node item : tuple.items()) AddResults(item, *grouping.add_items());
      return;
    }
    v1::Plan::Value result = Pass(value);
    if (const Buffer tensor = TensorOf(value)) {
      const uint32_t root = runtime::RootOf(plan_, result.tensor());
      const bool is_borrowed = storages_.IsParameter(storages_.RootOf(tensor))
                                   ? !storages_.IsWritten(tensor)
                                   : constants_.Contains(storages_.RootOf(tensor));
      if (is_borrowed || !returned_.insert(root).second) {
        result.set_tensor(AddCopy(result.tensor()));
      }
    }
    *plan_.add_results() = std::move(result);
  }

  // Returns the index of the new tensor.
  uint32_t AddCopy(uint32_t from) {
    const uint32_t to = plan_.tensors_size();
    v1::Plan::Tensor& copy = *plan_.add_tensors();
    copy = plan_.tensors(static_cast<int>(from));
    copy.clear_storage();
    Step& step = AddStep();
    step.add_makes(to);
    step.mutable_copy()->set_from(from);
    step.mutable_copy()->set_to(to);
    return to;
  }

  Step& AddStep() {
    Step& step = *plan_.add_steps();
    step.set_node(statement_.origin());
    return step;
  }

  v1::Plan::Tensor& Declare(Buffer buffer) {
    tensors_[buffer] = plan_.tensors_size();
    v1::Plan::Tensor& tensor = *plan_.add_tensors();
    tensor.set_node(buffer.origin());
    tensor.set_dtype(Name(buffer.type()));
    for (const Expr extent : buffer.shape()) *tensor.add_shape() = SizeOf(extent);
    return tensor;
  }

  void DeclareResults(std::span<const Node> results, Step& step) {
    for (const Buffer result : results) {
      Declare(result);
      step.add_makes(tensors_.at(result));
    }
  }

  // The verifier allows no arithmetic on floats.
  v1::Plan::Value Pass(Expr expr) {
    v1::Plan::Value value;
    if (const Buffer tensor = TensorOf(expr)) {
      value.set_tensor(tensors_.at(tensor));
    } else if (!IsFloat(expr.type())) {
      *value.mutable_size() = SizeOf(expr);
    } else if (expr.Is<Constant>()) {
      value.set_real(ValueOf(expr).AsDouble());
    } else {
      value.set_real_slot(slots_.at(expr));
    }
    return value;
  }

  v1::Size SizeOf(Expr expr) {
    expr = Substitute(expr, lets_);
    if (expr.tree_size() > kMostSizeNodes) {
      Refuse("a size has over ", kMostSizeNodes, " terms, once its variables are written out");
      expr = MakeInt(program_.store(), 0);
    }
    v1::Size size;
    WriteSize(expr, slots_, size);
    if (const std::optional<int64_t> constant = ConstantOf(size)) {
      size.Clear();
      size.add_steps()->set_constant(*constant);
    }
    return size;
  }

  void Refuse(const auto&... words) {
    if (!refused_.refusals().empty()) return;
    v1::Refusal& refusal = *refused_.add_refusals();
    refusal.set_node(statement_ ? statement_.origin() : 0);
    refusal.set_message(absl::StrCat(words...));
  }

  const Function program_;
  const Storages storages_;
  const Constants constants_{storages_};
  Simplifier simplifier_;
  Stmt statement_;
  v1::Plan plan_;
  Callees callees_{plan_};
  v1::KernelImage refused_;
  NodeMap<uint32_t> slots_ = SlotsOf(program_), tensors_;
  // The value of each Let that is no Fetch.
  NodeMap<Node> lets_;
  // The roots that a result has.
  absl::flat_hash_set<uint32_t> returned_;
};

}  // namespace

absl::StatusOr<v1::KernelImage> PlanProgram(Function program, const PassOptions& options) {
  KILN_ASSIGN_OR_RETURN(const Function rewritten, RewriteProgram(program, options));
  return Planner(rewritten).Run();
}

}  // namespace kiln
