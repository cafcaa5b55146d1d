#include "LaunchNotes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace nf::tool {
namespace {

std::string describe(const Operand &operand) {
  if (operand.isScalar)
    return operand.name + ": a scalar, passed as " + (operand.isInteger ? "i64" : "f64");
  return formatv("{0}: {1} {2}, strides {3}", operand.name, nameOf(operand.dtype),
                 str(operand.sizes), str(operand.strides));
}

std::string describe(const Condition &condition) {
  return "requires " + condition.value.str() +
         (condition.kind == Condition::Kind::Zero ? " == 0" : " >= 0");
}

std::string describe(const KernelArgument &argument, const Launch &launch, const Program &program) {
  if (argument.kind == KernelArgument::Kind::TensorMap) {
    const TensorMap &map = launch.tensorMaps[argument.index];
    return formatv("tensor map of {0} + {1} bytes: {2} {3}, byte strides {4}, box {5}, swizzle {6}",
                   describe(map.base, launch, program), map.byteOffset.str(), nameOf(map.dtype),
                   str(map.sizes), str(map.byteStrides),
                   str(std::vector<Size>(map.box.begin(), map.box.end())), map.swizzleBytes);
  }
  if (argument.kind == KernelArgument::Kind::Operand)
    return program.operands[argument.index].name;
  if (argument.kind == KernelArgument::Kind::Temporary)
    return "temporary." + std::to_string(argument.index);
  return argument.value.str();
}

std::string describe(const Launch &launch, const Program &program) {
  auto arguments = llvm::map_range(launch.arguments, [&](const KernelArgument &argument) {
    return describe(argument, launch, program);
  });
  std::string text = formatv("{0}<<<{1}, {2}, {3}>>>({4})", launch.kernel, launch.tasks.str(),
                             launch.threads.str(), launch.sharedBytes, llvm::join(arguments, ", "));
  return launch.cluster == 1 ? text : text + " in clusters of " + std::to_string(launch.cluster);
}

} // namespace

std::string launchNotes(const Program &program, bool isBackward) {
  std::string notes;
  llvm::raw_string_ostream out(notes);
  auto note = [&](const std::string &text) {
    out << "// ";
    llvm::printEscapedString(text, out); // PTX is ASCII, even in comments.
    out << '\n';
  };
  note(program.function + (isBackward ? ", backward" : ", forward"));
  for (const Operand &operand : program.operands)
    note("  " + describe(operand));
  for (auto [index, bytes] : llvm::enumerate(program.temporaries))
    note(formatv("  temporary.{0}: {1} bytes", index, bytes.str()));
  for (const Check &check : program.checks)
    note("  " + describe(check.condition));
  for (const Condition &guard : program.guards)
    note("  " + describe(guard));
  for (const Launch &launch : program.launches) {
    note("  " + describe(launch, program));
    for (const Launch &fallback : launch.fallback)
      note("    or else " + describe(fallback, program));
  }
  return notes;
}

} // namespace nf::tool
