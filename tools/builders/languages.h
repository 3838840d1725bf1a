// The generated files. `explicit_source` is the text of the hand-written builders.
#pragma once

#include <string>
#include <string_view>

namespace kiln::tools {

// A constructor for each kind of node.
std::string PythonNodes();
std::string CppNodes();

// The types, and a builder for each operator.
std::string PythonOperators(std::string_view explicit_source);
std::string PythonStubs(std::string_view explicit_source);
std::string CppOperators(std::string_view explicit_source);

}  // namespace kiln::tools
