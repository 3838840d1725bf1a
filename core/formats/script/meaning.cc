#include "core/formats/script/meaning.h"

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"

namespace kiln::script {

std::string Describe(const Operand& operand) {
  using Text = std::string;
  return std::visit(absl::Overload{
                        [](None) -> Text { return "None"; },
                        [](bool) -> Text { return "a bool"; },
                        [](WideInt) -> Text { return "an integer"; },
                        [](double) -> Text { return "a float"; },
                        [](std::string_view) -> Text { return "a string"; },
                        [](List list) -> Text { return list.is_dict ? "a dict" : "a tuple"; },
                        [](Node node) -> Text {
                          if (node.Is<AnyExpr>()) {
                            return absl::StrCat("a value of type ", Name(node.type()));
                          }
                          return node.Is<Buffer>()
                                     ? absl::StrCat("the buffer '", Buffer(node).name(), "'")
                                     : "a region";
                        },
                        [](Type type) -> Text { return absl::StrCat("the type ", Name(type)); },
                        [](Namespace) -> Text { return "a module"; },
                        [](const Builder*) -> Text { return "a function"; },
                        [](const Spelling*) -> Text { return "a function"; },
                        [](Unsupported unsupported) -> Text { return Text(unsupported.what); },
                        [](FunctionDecorator) -> Text { return "a decorator"; },
                        [](ModuleDecorator) -> Text { return "a decorator"; },
                        [](HandleType) -> Text { return "the type T.handle"; },
                        [](LetType) -> Text { return "the type T.let"; },
                        [](Handle) -> Text { return "a handle"; },
                        [](Local) -> Text { return "a local"; },
                        [](NewSymbol) -> Text { return "the declaration of a symbol"; },
                        [](NewBuffer) -> Text { return "the declaration of a buffer"; },
                        [](NewAxis) -> Text { return "the declaration of an axis"; },
                        [](NewLoop) -> Text { return "a loop's range"; },
                        [](NewBlock) -> Text { return "a block, which needs 'with'"; },
                        [](NewInit) -> Text { return "T.init(), which needs 'with'"; },
                        [](NewAnnotated) -> Text { return "an attribute"; },
                    },
                    operand.meaning);
}

}  // namespace kiln::script
