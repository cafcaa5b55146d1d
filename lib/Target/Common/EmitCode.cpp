#include "normfuse/Target/Common/EmitCode.h"

#include "normfuse/Support/Interruption.h"

#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Pass.h"
#include "llvm/Target/TargetMachine.h"

namespace nf {
namespace {

/// LLVM's passes cannot be stopped. As the last one, this leaves them nothing to do.
class EmptyTheRest final : public llvm::FunctionPass {
public:
  EmptyTheRest() : llvm::FunctionPass(id) {}

  llvm::StringRef getPassName() const override {
    return "Empty the kernels left after an interrupt";
  }
  void getAnalysisUsage(llvm::AnalysisUsage &usage) const override { usage.setPreservesAll(); }

  bool runOnFunction(llvm::Function &done) override {
    if (hasEmptied_ || Interruption::check())
      return false;
    hasEmptied_ = true;
    for (llvm::Function &next :
         llvm::make_range(std::next(done.getIterator()), done.getParent()->end())) {
      if (next.isDeclaration())
        continue;
      llvm::LLVMContext &context = next.getContext();
      next.dropAllReferences();
      new llvm::UnreachableInst(context, llvm::BasicBlock::Create(context, "", &next));
    }
    return false;
  }

private:
  static inline char id = 0;
  bool hasEmptied_ = false;
};

/// Shrink-wrapping moves a prologue down into its function. On x86, the prologue of a large frame
/// probes the stack with r11, and LLVM 22 does so even where r11 then holds a value.
class PassesWithoutShrinkWrap final : public llvm::legacy::PassManager {
public:
  void add(llvm::Pass *pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    if (pass->getPassID() != &llvm::ShrinkWrapID)
      llvm::legacy::PassManager::add(owned.release());
  }
};

} // namespace

Result<std::string> emitCode(llvm::Module &code, llvm::TargetMachine &machine,
                             llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  PassesWithoutShrinkWrap passes;
  if (machine.addPassesToEmitFile(passes, out, nullptr, type))
    return Status(StatusCode::Unavailable,
                  "this LLVM cannot write code for " + machine.getTargetTriple().str());
  passes.add(new EmptyTheRest());
  NF_TRY(Interruption::check());
  passes.run(code);
  NF_TRY(Interruption::check());
  return std::string(bytes);
}

} // namespace nf
