#include "Trial.h"

#include "Entry.h"
#include "Limits.h"

namespace nf::frontend {
namespace {

/// For a whole file. What is then untried is checked at its call.
constexpr int kTrialSteps = 5 * kMaxSteps;
/// What a trial costs before its first expression.
constexpr int kStepsToStart = 100;

/// The forms worth trying for `parameter`, the likeliest first.
std::vector<ArgumentForm> formsOf(const ast::Parameter &parameter, size_t restRank) {
  const Parameter &declared = parameter.declared;
  std::vector<ArgumentForm> forms;
  if (declared.kind == Parameter::Kind::Tensor) {
    const size_t rank = parameter.shape.sizes.size() + (parameter.shape.rest ? restRank : 0);
    forms = {TensorForm{declared.isMask      ? DType::Bool
                        : declared.isInteger ? DType::I64
                                             : DType::F32,
                        Layout::rowMajor(static_cast<int>(rank))}};
  } else if (declared.kind == Parameter::Kind::Bool) {
    forms = {true, false};
  } else if (declared.isRuntimeInt()) {
    forms = {RuntimeInt()};
  } else {
    forms = {declared.kind == Parameter::Kind::Int ? ArgumentForm(int64_t{0}) : RuntimeFloat()};
  }
  if (declared.isOptional)
    forms.emplace_back();
  return forms;
}

class Trials {
public:
  Trials(mlir::MLIRContext &context, const ast::File &file) : context_(context), file_(file) {}

  Status run(const ast::Function &function) {
    std::optional<size_t> room; // For the axes of `...`.
    for (const ast::Parameter &parameter : function.parameters)
      if (parameter.shape.rest)
        room = std::min(room.value_or(kMaxRank), kMaxRank - parameter.shape.sizes.size());
    firstError_ = {};
    Signature signature{function.name.text};
    for (size_t restRank = 1; restRank <= room.value_or(1); ++restRank)
      if (!alwaysFails(function, signature, restRank))
        return {};
    return firstError_;
  }

private:
  /// Tries every way to complete `signature`.
  bool alwaysFails(const ast::Function &function, Signature &signature, size_t restRank) {
    const size_t next = signature.arguments.size();
    if (next == function.parameters.size())
      return fails(function, signature);
    return llvm::all_of(formsOf(function.parameters[next], restRank), [&](const auto &form) {
      signature.arguments.push_back(form);
      const bool doesFail = alwaysFails(function, signature, restRank);
      signature.arguments.pop_back();
      return doesFail;
    });
  }

  bool fails(const ast::Function &function, const Signature &signature) {
    if (steps_ > kTrialSteps)
      return false;
    mlir::Block block;
    SizeFacts facts;
    Emitter emitter(file_.text, context_, block, facts);
    for (auto [parameter, form] : llvm::zip_equal(function.parameters, signature.arguments))
      if (std::holds_alternative<int64_t>(form))
        emitter.unknownIntegers.insert(parameter.name.text);
    const Result<Returned> returned = evaluateEntry(emitter, block, file_, function, signature);
    steps_ += kStepsToStart + emitter.steps;
    if (returned || emitter.isInconclusive)
      return false;
    if (firstError_.ok())
      firstError_ = returned.status();
    return true;
  }

  mlir::MLIRContext &context_;
  const ast::File &file_;
  Status firstError_;
  int steps_ = 0;
};

} // namespace

Status tryFunctions(mlir::MLIRContext &context, const ast::File &file) {
  Trials trials(context, file);
  for (const ast::Function &function : file.functions)
    NF_TRY(trials.run(function));
  return {};
}

} // namespace nf::frontend
