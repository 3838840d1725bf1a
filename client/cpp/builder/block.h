// A block's header.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "client/cpp/builder/values.h"

namespace kiln::builder {

class FunctionBuilder;

// One step of the loops around it. Its statements go to the function, as any others do.
class BlockBuilder {
 public:
  BlockBuilder(const BlockBuilder&) = delete;
  BlockBuilder& operator=(const BlockBuilder&) = delete;

  // A value with its domain. A loop's variable brings its own.
  struct Axis {
    Axis(const LoopVar& loop) : value(loop), domain(loop.range()) {}
    Axis(const Expr& value, const Range& domain, std::string_view name = "v")
        : value(value), domain(domain), name(name) {}

    Expr value;
    Range domain;
    std::string name = "v";
  };

  // Spatial steps may run in any order, reduce steps be reassociated, and scan steps run in order.
  Expr Spatial(const Axis& axis, Site site = Site::current());
  Expr Reduce(const Axis& axis, Site site = Site::current());
  Expr Scan(const Axis& axis, Site site = Site::current());
  Expr Opaque(const Axis& axis, Site site = Site::current());

  // Skips the step, Init too, unless this and any earlier condition hold.
  void Where(const Expr& condition);
  // Regions, elements or whole buffers. Without these, Kiln works them out.
  void Reads(const std::vector<Operand>& places);
  void Writes(const std::vector<Operand>& places);

  // As the function's, but for the whole step: Init and the regions may use them.
  Buffer AllocTensor(const TensorSpec& spec, Site site = Site::current());
  Buffer Match(const Operand& source, const TensorSpec& spec, Site site = Site::current());

  // Runs before the body, when every reduce axis is at its start.
  void Init(Body body);

 private:
  friend class FunctionBuilder;
  enum class AxisKind : uint8_t { kSpatial, kReduce, kScan, kOpaque };

  explicit BlockBuilder(FunctionBuilder& function) : function_(function) {}

  Expr Bind(AxisKind kind, const Axis& axis, Site site);
  NodeRef Close(std::string_view name, const Attributes& attributes, const NodeRef& body,
                Site site) const;

  FunctionBuilder& function_;
  std::optional<Expr> predicate_;
  NodeList axes_, allocations_, matches_, init_, reads_, writes_;
  bool infer_reads_ = true, infer_writes_ = true;
};

}  // namespace kiln::builder
