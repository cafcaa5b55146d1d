// The reference shares the definitions and the gradient table with the compiler, and no rewrite.
#include "normfuse/Compiler/Reference.h"

#include "Diagnostics.h"
#include "Specialization.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"
#include "normfuse/Frontend/Import.h"
#include "normfuse/Runtime/Binding.h"
#include "normfuse/Support/Headroom.h"

using namespace mlir;

namespace nf {
namespace {

ReferenceTensor valuesOf(const Argument &argument) {
  if (!argument.isTensor())
    return {{}, {argument.real}, static_cast<uint64_t>(argument.integer)};
  const TensorView &view = argument.tensor;
  ReferenceTensor tensor{{view.shape().begin(), view.shape().end()}};
  tensor.values.resize(view.elementCount());
  for (auto [element, value] : llvm::enumerate(tensor.values)) {
    auto rest = static_cast<int64_t>(element);
    int64_t offset = 0;
    for (int axis = view.rank - 1; axis >= 0; rest /= view.sizes[axis--])
      offset += rest % view.sizes[axis] * view.strides[axis];
    value = loadElement(view.dtype,
                        static_cast<const char *>(view.data) + offset * byteWidth(view.dtype));
  }
  return tensor;
}

void stopWhereNothingArrives(func::FuncOp function, std::span<const Argument> cotangents) {
  OpBuilder builder(function.front().getTerminator());
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
    unsigned index = returned.getOperandNumber();
    bool arrives = index < cotangents.size() && cotangents[index].isTensor();
    if (arrives || Port::ofResult(function, index).role == Port::Role::Update ||
        typeOf(returned.get()).isMask())
      continue;
    Expr result(builder, returned.get().getLoc(), returned.get());
    Expr stopped = result.convert(builder.getF64Type()).apply<StopGradientOp>();
    returned.set(stopped.convert(typeOf(result).getElementType()));
  }
}

} // namespace

Result<ReferenceValues> evaluateReference(const Source &source, std::string_view name,
                                          std::span<const Argument> given,
                                          std::span<const Argument> cotangents,
                                          ParameterSet wanted) {
  NF_ASSIGN(declaration, source.function(name));
  std::vector<Argument> passed(given.begin(), given.end());
  for (auto [argument, parameter] : llvm::zip(passed, declaration->parameters))
    argument = argument.passedTo(parameter);
  std::span<const Argument> arguments = passed;
  std::vector<ArgumentType> types;
  std::vector<int> parameters;
  for (auto [index, argument] : llvm::enumerate(arguments)) {
    std::span<const int64_t> shape = argument.tensor.shape();
    types.push_back({argument.form(), {shape.begin(), shape.end()}, argument.integer});
    if (contains(wanted, index))
      parameters.push_back(static_cast<int>(index));
  }
  NF_ASSIGN(call, Specialization::create(CachedSource::withoutCache(source), *declaration, types));
  for (const Operand &operand : call.interface.operands)
    if (operand.isScalar)
      NF_TRY(checkScalar(operand, arguments[operand.index]));

  NF_TRY(checkHeadroom());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  Diagnostics diagnostics(context, source);
  SizeFacts facts({}, call.sizes);
  NF_ASSIGN(module, importFunction(context, source, call.signature, facts));
  auto function = module->lookupSymbol<func::FuncOp>("forward");
  size_t resultCount = function.getNumResults();
  PassManager passes(&context);
  if (!parameters.empty()) {
    stopWhereNothingArrives(function, cotangents);
    passes.addNestedPass<func::FuncOp>(createDecomposePass());
  }
  passes.addNestedPass<func::FuncOp>(createDifferentiatePass(parameters));
  NF_TRY(diagnostics.run(passes, *module));

  std::vector<ReferenceTensor> inputs;
  for (unsigned position = 0; position < function.getNumArguments(); ++position) {
    Port port = Port::ofArgument(function, position);
    inputs.push_back(
        valuesOf((port.role == Port::Role::Cotangent ? cotangents : arguments)[port.index]));
    // No later step has left a gradient for a Cache.
    if (port.role == Port::Role::Gradient)
      llvm::fill(inputs.back().values, 0.0);
  }
  NF_ASSIGN(outputs, interpret(function, inputs, call.sizes));
  auto firstGradient =
      std::make_move_iterator(outputs.begin() + static_cast<ptrdiff_t>(resultCount));
  return ReferenceValues{{std::make_move_iterator(outputs.begin()), firstGradient},
                         {firstGradient, std::make_move_iterator(outputs.end())},
                         llvm::any_of(function.getOps<DotOp>(), [](DotOp dot) {
                           return dot.getLhs().getType().getElementType().isF32();
                         })};
}

} // namespace nf
