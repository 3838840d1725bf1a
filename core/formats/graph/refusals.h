// What to say of the parts of Relax that a program cannot hold.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

// `name` is as it follows "R.": "add", "nn.conv2d".
std::string WhyNotGraphOperator(std::string_view name);
std::string WhyNotPackedFunction(std::string_view name);

inline constexpr std::string_view kWhyNotBranch =
    "Kiln does not support R.If, or any branch in a graph function: a program runs a fixed list of "
    "kernels, so branch in a kernel or in the caller";
inline constexpr std::string_view kWhyNotSharded =
    "it belongs to a program that TVM has partitioned, and Kiln does that itself, so send the "
    "module as it is before TVM's distributed passes";
inline constexpr std::string_view kWhyNotClosure =
    "Kiln does not support closures, or functions as values: define the function in the module, "
    "and call it by name";

}  // namespace kiln
