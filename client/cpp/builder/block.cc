#include "client/cpp/builder/block.h"

#include "client/cpp/builder/builder.h"
#include "client/cpp/builder/nodes.h"

namespace kiln::builder {

Expr BlockBuilder::Spatial(const Axis& axis, Site site) {
  return Bind(AxisKind::kSpatial, axis, site);
}
Expr BlockBuilder::Reduce(const Axis& axis, Site site) {
  return Bind(AxisKind::kReduce, axis, site);
}
Expr BlockBuilder::Scan(const Axis& axis, Site site) { return Bind(AxisKind::kScan, axis, site); }
Expr BlockBuilder::Opaque(const Axis& axis, Site site) {
  return Bind(AxisKind::kOpaque, axis, site);
}

void BlockBuilder::Where(const Expr& condition) {
  predicate_ = predicate_ ? *predicate_ && condition : condition;
}

void BlockBuilder::Reads(const std::vector<Operand>& places) {
  infer_reads_ = false;
  AppendNodes(reads_, places);
}

void BlockBuilder::Writes(const std::vector<Operand>& places) {
  infer_writes_ = false;
  AppendNodes(writes_, places);
}

Buffer BlockBuilder::AllocTensor(const TensorSpec& spec, Site site) {
  Buffer buffer(spec, site);
  allocations_.push_back(buffer.node());
  return buffer;
}

Buffer BlockBuilder::Match(const Operand& source, const TensorSpec& spec, Site site) {
  Buffer buffer(spec, site);
  matches_.push_back(
      nodes::Match{.source = source.node(), .buffer = buffer.node()}.Make({.site = site}));
  return buffer;
}

void BlockBuilder::Init(Body body) { init_.push_back(function_.Suite(body)); }

Expr BlockBuilder::Bind(AxisKind kind, const Axis& axis, Site site) {
  const LoopVar var(axis.name, axis.domain);
  axes_.push_back(nodes::BlockAxis{.axis_kind = static_cast<uint64_t>(kind),
                                   .domain = axis.domain.node(),
                                   .value = axis.value.node(),
                                   .var = var.node()}
                      .Make({.site = site}));
  return Expr(var.node());
}

NodeRef BlockBuilder::Close(std::string_view name, const Attributes& attributes,
                            const NodeRef& body, Site site) const {
  return nodes::Block{.name = name,
                      .predicate = predicate_ ? predicate_->node() : nullptr,
                      .axes = axes_,
                      .allocations = allocations_,
                      .matches = matches_,
                      .reads = reads_,
                      .writes = writes_,
                      .infer_reads = infer_reads_,
                      .infer_writes = infer_writes_,
                      .annotations = AnnotationNodes(attributes),
                      .init = init_.empty() ? nullptr : nodes::Seq{init_}.Make(),
                      .body = body}
      .Make({.site = site});
}

}  // namespace kiln::builder
