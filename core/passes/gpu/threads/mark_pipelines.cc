// The annotations count statements as they were written, so their bounds are marked early.
#include <algorithm>
#include <set>

#include "core/ir/builder.h"
#include "core/ir/statements.h"
#include "core/passes/gpu/instructions.h"
#include "core/passes/gpu/threads/software_pipelines.h"

namespace kiln {
namespace {

constexpr int64_t kMaxStage = 16;
constexpr size_t kMaxTimings = 64;
constexpr size_t kNumbersPerTiming = 3;

// Versions of TVM differ in the prefix of a key.
bool HasBlockWith(Stmt statement, std::string_view key) {
  return Any(statement, [&](Node node) {
    const Annotation annotation = node.As<Annotation>();
    return annotation && annotation.key().ends_with(key);
  });
}

size_t TimingsOf(Stmt statement) {
  while (statement.Is<Block>()) statement = Block(statement).body();
  const For loop = statement.As<For>();
  if (loop && FindAnnotation(loop.annotations(), "software_pipeline_stage")) return 3;
  return HasBlockWith(statement, "local_stage") &&
                 !HasBlockWith(statement, "software_pipeline_stage")
             ? 2
             : 1;
}

// Empty if they are absent or malformed.
std::vector<Timing> ReadTimings(For loop) {
  const auto list = [&](std::string_view key) {
    return IntegersOf(FindAnnotation(loop.annotations(), key));
  };
  const std::vector<int64_t> stages = list("software_pipeline_stage");
  const std::vector<int64_t> orders = list("software_pipeline_order");
  const std::vector<int64_t> async = list("software_pipeline_async_stages");
  if (stages.size() > kMaxTimings || stages.size() != orders.size() ||
      std::set(orders.begin(), orders.end()).size() != orders.size()) {
    return {};
  }
  std::vector<Timing> timings;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (stages[i] < 0 || stages[i] > kMaxStage) return {};
    timings.push_back({stages[i], orders[i], std::ranges::count(async, stages[i]) != 0});
  }
  return timings;
}

Stmt Marked(Stmt body, Var counter, std::span<const Timing> timings) {
  if (const Block block = body.As<Block>(); block && !block.predicate() && !block.init()) {
    Block::Fields fields = block.fields();
    fields.body = Marked(fields.body, counter, timings);
    return block.With(fields);
  }
  Store& store = body.store();
  const Nodes statements = StatementsOf(body);
  const int64_t count =
      std::ssize(statements) - std::ranges::count_if(statements, &Node::Is<AnyDeclaration>);
  Nodes marked;
  for (const Stmt statement : statements) {
    if (!statement.Is<AnyDeclaration>()) {
      const size_t taken = TimingsOf(statement);
      if (taken > timings.size()) return body;
      Nodes args = {counter, MakeInt(store, count),
                    MakeInt(store, HasBlockWith(statement, "double_buffer_scope"))};
      for (const auto& [stage, order, is_async] : timings.first(taken)) {
        for (const int64_t number : {stage, order, int64_t{is_async}})
          args.push_back(MakeInt(store, number));
      }
      timings = timings.subspan(taken);
      marked.push_back(MakeEvaluate(Apply(Op::kPipelinePart, args)));
    }
    marked.push_back(statement);
  }
  return timings.empty() ? MakeSeq(store, marked) : body;
}

}  // namespace

For MarkPipeline(For loop) {
  const std::vector<Timing> timings = ReadTimings(loop);
  if (timings.empty() ||
      (loop.loop_kind() != LoopKind::kSerial && loop.loop_kind() != LoopKind::kUnrolled)) {
    return loop;
  }
  For::Fields fields = loop.fields();
  fields.body = Marked(fields.body, loop.var(), timings);
  return loop.With(fields);
}

std::optional<PipelinePart> PartOf(Stmt statement, For loop) {
  const Call call = AsEvaluated(statement, Op::kPipelinePart);
  if (!call || !Mentions(call.args()[0], loop.var())) return std::nullopt;
  std::vector<int64_t> numbers;
  for (const Expr number : call.args().subspan(1)) numbers.push_back(*ConstantInt(number));
  PipelinePart part = {numbers[0], numbers[1] != 0};
  for (size_t i = 2; i < numbers.size(); i += kNumbersPerTiming) {
    part.timings.push_back({numbers[i], numbers[i + 1], numbers[i + 2] != 0});
  }
  return part;
}

}  // namespace kiln
