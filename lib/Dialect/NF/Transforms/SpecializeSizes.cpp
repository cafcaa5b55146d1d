// Sizes stay symbolic until the tape is planned, so that one tape fits every specialisation.
#include "Loops/Loops.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "mlir/IR/AttrTypeSubElements.h"

using namespace mlir;

namespace nf {
namespace {

struct SpecializeSizesPass : FormulaPass<SpecializeSizesPass> {
  static constexpr StringLiteral kName = "nf-specialize-sizes";
  static constexpr StringLiteral kSummary = "Give symbolic sizes their values";

  explicit SpecializeSizesPass(SymbolValues sizes) : values(std::move(sizes)) {}
  SpecializeSizesPass(const SpecializeSizesPass &other)
      : FormulaPass(other), values(other.values) {}

  void run(func::FuncOp function) {
    for (StringRef assignment : assignments) {
      auto [name, number] = assignment.split('=');
      if (number.getAsInteger(10, values[name.str()])) {
        function.emitError("expected NAME=NUMBER, found ") << assignment;
        return signalPassFailure();
      }
    }

    bool areValid = true;
    auto substitute = [&](const Size &size) {
      Size result = size.substitute(values);
      areValid &= result.isValid();
      return result;
    };
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](TensorType type) -> Type {
      return type.withShape(llvm::map_to_vector(type.getShape(), substitute));
    });
    replacer.addReplacement([&](SizeAttr size) -> Attribute {
      return SizeAttr::get(&getContext(), substitute(size.getValue()));
    });
    replacer.addReplacement([&](SizesAttr sizes) -> Attribute {
      return SizesAttr::get(&getContext(), llvm::map_to_vector(sizes.getValue(), substitute));
    });
    replacer.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
    if (!areValid) {
      emitError(function.getLoc(), "with these arguments, a size overflows or divides by zero");
      return signalPassFailure();
    }
    inlineSingleSteps(function);
    tidy(function);
  }

  SymbolValues values;
  ListOption<std::string> assignments{*this, "sizes", llvm::cl::desc("NAME=NUMBER, ...")};
};

} // namespace

std::unique_ptr<Pass> createSpecializeSizesPass(SymbolValues sizes) {
  return std::make_unique<SpecializeSizesPass>(std::move(sizes));
}

} // namespace nf
