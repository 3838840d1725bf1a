#include "core/ir/entry.h"

#include "core/ir/builder.h"

namespace kiln {

Function AsEntry(Function function) {
  Store& store = function.store();
  Function::Fields fields = function.fields();
  Nodes statements;
  for (Node& parameter : fields.parameters) {
    const Type type = parameter.type();
    const Buffer vectors = type.is_vector() ? parameter.As<Buffer>() : Buffer();
    if (!vectors && !type.is_pointer()) continue;
    Nodes shape = vectors ? vectors.fields().shape : Nodes();
    shape.push_back(vectors ? MakeInt(store, type.lanes(), Type::kInt32)
                            : fields.symbols.emplace_back(MakeVar(store, "length")));
    const Buffer tensor = Buffer::Make(store,
                                       {.name = NameOf(parameter),
                                        .shape = shape,
                                        .scope = "global",
                                        .type = type == kHandleType ? Type::kUInt8 : type.scalar()},
                                       parameter.origin());
    const Expr storage = MakeStorage(tensor);
    statements.push_back(vectors ? View::Make(store, {.pointer = storage, .buffer = vectors})
                                 : MakeLet(parameter, Convert(type, storage)));
    parameter = tensor;
  }
  if (statements.empty()) return function;
  statements.push_back(fields.body);
  fields.body = MakeSeq(store, statements);
  return function.With(fields);
}

}  // namespace kiln
