// Prints one generated file of the builders.
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <sstream>

#include "tools/builders/languages.h"

int main(int argc, char** argv) {
  namespace tools = kiln::tools;
  const std::map<std::string_view, std::string (*)(std::string_view)> files = {
      {"cpp_nodes", [](std::string_view) { return tools::CppNodes(); }},
      {"cpp_operators", tools::CppOperators},
      {"python_nodes", [](std::string_view) { return tools::PythonNodes(); }},
      {"python_operators", tools::PythonOperators},
      {"python_stubs", tools::PythonStubs},
  };
  if (argc < 2 || !files.contains(argv[1])) {
    std::cerr << "usage: generate WHAT [EXPLICIT_SOURCE...]\n";
    return 2;
  }
  std::ostringstream explicit_source;
  for (const char* path : std::span(argv, argc).subspan(2)) {
    if (!(explicit_source << std::ifstream(path).rdbuf())) {
      std::cerr << "cannot read " << path << "\n";
      return 1;
    }
  }
  return std::cout << files.at(argv[1])(explicit_source.view()) << std::flush ? 0 : 1;
}
