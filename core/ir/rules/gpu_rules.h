// What `build` and `infer` cite in gpu_operators.def.
#pragma once

#include "core/ir/rules/rules.h"

namespace kiln::rules {

// ---- gpu_rules.cc

// The thread's number, divided by `unit`, and then modulo `count` unless that is 0.
Built DigitOfThread(const Application& use, int unit, int count);
template <int kUnit, int kCount = 0>
Built ThreadDigit(const Application& use) {
  return DigitOfThread(use, kUnit, kCount);
}
Built ConvertElements(const Application& use, int count, Type from, Type to);
template <int kCount, Type::Scalar kFrom, Type::Scalar kTo>
Built ConvertInMemory(const Application& use) {
  return ConvertElements(use, kCount, kFrom, kTo);
}

Built ClusterDigit(const Application& use);
Built LastOperand(const Application& use);
Built StorageBarrier(const Application& use);
Built PollingLoop(const Application& use);
Built NamedReduction(const Application& use);
Built ShuffledBits(const Application& use);
Built CompareAndSwap(const Application& use);
Built MovedAddress(const Application& use);
Built DotProduct(const Application& use);
Built ReadOnlyLoad(const Application& use);
Built Printing(const Application& use);
Built Assertion(const Application& use);
Built PinnedRegister(const Application& use);
Inferred SpecialRegisterType(const Application& use);
Inferred ShuffledValueType(const Application& use);
Inferred WarpReductionType(const Application& use);
Inferred BlockReductionType(const Application& use);
Inferred ThreadReductionType(const Application& use);
Inferred PartialResultType(const Application& use);
Inferred SwappedType(const Application& use);
Inferred DotProductType(const Application& use);
Inferred LoadedType(const Application& use);
Inferred PrintingType(const Application& use);
Inferred PinnedRegisterType(const Application& use);
Inferred TensorMapType(const Application& use);

// ---- fragment_rules.cc

Built LegacyProduct(const Application& use);
Built CopyCommit(const Application& use);
Built CopyWait(const Application& use);
Inferred WmmaType(const Application& use);
Inferred LegacyProductType(const Application& use);
Inferred LegacyLoadType(const Application& use);
Inferred LegacyFillType(const Application& use);
Inferred LegacyStoreType(const Application& use);
Inferred LegacyCopyType(const Application& use);

// ---- ../ptx_operands.cc

Built Instruction(const Application& use);
Inferred InstructionType(const Application& use);

}  // namespace kiln::rules
