// Runs LLVM's code generator.
#pragma once

#include "normfuse/Support/Status.h"

#include "llvm/Support/CodeGen.h"

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace nf {

/// An Interruption ends it after the kernel at hand.
Result<std::string> emitCode(llvm::Module &code, llvm::TargetMachine &machine,
                             llvm::CodeGenFileType type);

} // namespace nf
