// NVIDIA's compiler and assembler, and Triton, where the build found them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace nf::sim::test {

bool hasToolkit();
/// The PTX that nvcc makes of a file in this folder, for sm_90. Each is compiled once.
const std::string &compileCuda(const std::string &file);
bool assembles(const std::string &ptx);
/// The PTX of each product that triton_products.py is asked for, or nothing without Triton.
std::optional<std::map<std::string, std::string>>
compileWithTriton(const std::vector<std::string> &products);

} // namespace nf::sim::test
