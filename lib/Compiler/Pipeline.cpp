// The stages of a compilation, in order. docs/design.md gives the reasons for that order.
#include "normfuse/Compiler/Pipeline.h"

#include "Diagnostics.h"
#include "Interface.h"
#include "KernelKinds.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Conversion/Passes.h"
#include "normfuse/Dialect/Kernel/IR/Chain.h"
#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"
#include "normfuse/Frontend/Import.h"
#include "normfuse/Support/Headroom.h"
#include "normfuse/Target/CPU/CPUBackend.h"
#include "normfuse/Target/PTX/PTXBackend.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

BackwardCall callOf(const BackwardRequest &request) {
  BackwardCall call;
  for (auto [index, form] : llvm::enumerate(request.cotangents))
    if (form)
      call.cotangents[static_cast<int>(index)] = *form;
  for (size_t index = 0; index < request.wanted.size(); ++index)
    if (request.wanted[index])
      call.gradients[static_cast<int>(index)] =
          index < request.into.size() ? request.into[index] : std::nullopt;
  return call;
}

void addKindOf(kernel::LaunchOp launch, KernelKinds &kinds) {
  if (kernel::productOf(launch)) {
    kinds.products = true;
    return;
  }
  if (kernel::chainOf(launch)) {
    kinds.chains = true;
    return;
  }
  for (kernel::NestOp op : launch.getOps<kernel::NestOp>()) {
    const kernel::NestAnalysis nest(op);
    (op.getInOrder() ? kinds.scans : nest.isMap() ? kinds.maps : kinds.rows) = true;
    if (!op.getInOrder() && !nest.isMap())
      kinds.splitSums |= !nest.partials().empty() || !nest.hasReduce();
  }
}

class Compilation {
public:
  Compilation(const Source &source, const Request &request)
      : source_(source), request_(request),
        backend_(request.target.target == Target::CPU ? cpuBackend() : ptxBackend()),
        diagnostics_(context_, source),
        schedule_{request.target, SizeFacts(request.fixedSizes, request.example)} {
    DialectRegistry registry;
    backend_.registerDialects(registry);
    context_.appendDialectRegistry(registry);
    schedule_.program.function = request.signature.function;
    schedule_.program.target = request.target.target;
    for (size_t index = 0; index < request.differentiable.size(); ++index)
      if (request.differentiable[index])
        differentiable_.push_back(static_cast<int>(index));
  }

  Status import() {
    NF_ASSIGN(module, importFunction(context_, source_, request_.signature, schedule_.facts));
    module_ = std::move(module);
    return {};
  }

  Status decompose() {
    schedule_.program.checks = takeChecks(function(), source_);
    std::vector<IndexCheck> indexChecks = takeIndexChecks(function(), source_);
    if (!request_.backward)
      schedule_.program.indexChecks = std::move(indexChecks);
    for (const Check &check : schedule_.program.checks)
      schedule_.facts.assume(check.condition);
    if (!differentiable_.empty())
      NF_TRY(runOnFunctions(createMarkWishesPass(request_.target.tape)));
    return runOnFunctions(createDecomposePass());
  }

  Status simplify() {
    return runOnFunctions(createChainProductsPass(), createSimplifyPass(), createContractPass());
  }

  Status differentiate() {
    if (differentiable_.empty())
      return runOnFunctions(createDifferentiatePass(differentiable_));
    return runOnFunctions(createDifferentiatePass(differentiable_), createSimplifyPass(),
                          createFactorGradientPass(), createStageReductionsPass(),
                          createFactorGradientPass(), createSimplifyPass());
  }

  Status planTape() {
    return runOnFunctions(createWriteInPlacePass(),
                          createPlanTapePass(&schedule_.facts, request_.target.tape.budget));
  }

  /// Keeps only the direction that was asked for.
  Status split() {
    NF_TRY(run([](OpPassManager &passes) { passes.addPass(createSplitPass()); }));
    auto backward = module_->lookupSymbol<func::FuncOp>("backward");
    if (request_.backward)
      return keepBackward(backward);
    schedule_.program.operands = operandsOf(function());
    for (BlockArgument argument : function().getArguments())
      schedule_.program.operands[argument.getArgNumber()].isKept =
          backward && !backward.getArgument(argument.getArgNumber()).use_empty();
    if (backward)
      backward.erase();
    return {};
  }

  Status planLayout() {
    SizeFacts *facts = &schedule_.facts;
    RowLimits limits{backend_.widestRow(request_.target),
                     backend_.widestStridedRow(request_.target)};
    fixSizesOfChains(function(), *facts);
    return runOnFunctions(createSpecializeSizesPass(facts->fixed()), createRefineAxesPass(facts),
                          createSeparatePartsPass(), createRefineAxesPass(facts),
                          createFormChainsPass(),
                          createPlanProductsPass(facts, backend_.prologueCosts(request_.target)),
                          createPlanReductionsPass(facts, limits), createHoistPass(facts),
                          createNarrowMasksPass(facts));
  }

  Status fuse() {
    // The one override that is not a back end's.
    auto choice = schedule_.options.schedule.extract("fuse");
    int64_t joins = choice ? choice.mapped() : 1;
    if (joins != 0 && joins != 1)
      return invalidArgument("the schedule's 'fuse' must be 0 or 1, not " + std::to_string(joins));
    return runOnFunctions(createFusePass(&schedule_.facts, joins == 1));
  }

  Status formKernels() {
    return runOnFunctions(
        createFormKernelsPass(request_.signature.function + "_" + function().getName().str()),
        createCSEPass());
  }

  Status schedule() {
    for (auto [position, operand] : llvm::enumerate(schedule_.program.operands))
      if (operand.role == Operand::Role::Parameter &&
          operand.index < std::ssize(request_.constants) && request_.constants[operand.index])
        schedule_.constants.insert(static_cast<int>(position));
    return run([&](OpPassManager &passes) { backend_.addSchedule(passes, schedule_); });
  }

  Status lower() {
    return run([&](OpPassManager &passes) { backend_.addLowering(passes, schedule_); });
  }

  Status generateCode(std::string *llvmText) {
    return backend_.generateCode(*module_, schedule_, llvmText);
  }

  std::string text() {
    std::string text;
    llvm::raw_string_ostream out(text);
    module_->print(out);
    return text;
  }

  KernelKinds kernelKinds() {
    KernelKinds kinds;
    module_->walk([&](kernel::LaunchOp launch) { addKindOf(launch, kinds); });
    return kinds;
  }

  Program takeProgram() {
    schedule_.program.fixedSizes = schedule_.facts.fixed();
    schedule_.program.guards = schedule_.facts.guards();
    schedule_.program.remarks = diagnostics_.remarks();
    return std::move(schedule_.program);
  }

private:
  func::FuncOp function() { return *module_->getOps<func::FuncOp>().begin(); }

  Status keepBackward(func::FuncOp backward) {
    if (!backward)
      return invalidArgument(request_.signature.function + " has no gradient to compute");
    function().erase();
    NF_TRY(runOnFunctions(createSpecializeBackwardPass(callOf(*request_.backward)),
                          createContractPass(), createWriteInPlacePass()));
    schedule_.program.operands = operandsOf(backward);
    return {};
  }

  Status run(function_ref<void(OpPassManager &)> add) {
    PassManager passes(&context_);
    add(passes);
    return diagnostics_.run(passes, *module_);
  }

  template <typename... Passes>
  Status runOnFunctions(Passes... each) {
    return run(
        [&](OpPassManager &passes) { (passes.addNestedPass<func::FuncOp>(std::move(each)), ...); });
  }

  const Source &source_;
  const Request &request_;
  const Backend &backend_;
  std::vector<int> differentiable_;
  MLIRContext context_{MLIRContext::Threading::DISABLED};
  Diagnostics diagnostics_;
  ScheduleContext schedule_;
  OwningOpRef<ModuleOp> module_;
};

struct Stage {
  std::string_view name;
  Status (Compilation::*run)();
};

constexpr Stage kStages[] = {
    {"import", &Compilation::import},       {"decompose", &Compilation::decompose},
    {"simplify", &Compilation::simplify},   {"differentiate", &Compilation::differentiate},
    {"tape", &Compilation::planTape},       {"split", &Compilation::split},
    {"layout", &Compilation::planLayout},   {"fuse", &Compilation::fuse},
    {"kernels", &Compilation::formKernels}, {"schedule", &Compilation::schedule},
    {"lower", &Compilation::lower},
};
constexpr std::string_view kLLVMStage = "llvm";

/// Runs the stages up to and including `last`, or all of them if none has that name.
Result<std::unique_ptr<Compilation>> runThrough(std::string_view last, const Source &source,
                                                const Request &request) {
  NF_TRY(checkHeadroom());
  auto compilation = std::make_unique<Compilation>(source, request);
  for (const Stage &stage : kStages) {
    NF_TRY((*compilation.*stage.run)());
    if (stage.name == last)
      break;
  }
  return compilation;
}

} // namespace

Result<Program> compile(const Source &source, const Request &request) {
  NF_ASSIGN(compilation, runThrough(kLLVMStage, source, request));
  NF_TRY(compilation->generateCode(nullptr));
  return compilation->takeProgram();
}

Result<KernelKinds> kernelKindsOf(const Source &source, const Request &request) {
  NF_ASSIGN(compilation, runThrough("kernels", source, request));
  return compilation->kernelKinds();
}

std::span<const std::string_view> stageNames() {
  static const std::vector<std::string_view> names = [] {
    std::vector<std::string_view> all;
    for (const Stage &stage : kStages)
      all.push_back(stage.name);
    all.push_back(kLLVMStage);
    return all;
  }();
  return names;
}

Result<std::string> printStage(const Source &source, const Request &request,
                               std::string_view name) {
  if (!llvm::is_contained(stageNames(), name))
    return invalidArgument("there is no stage '" + std::string(name) + "'");
  NF_ASSIGN(compilation, runThrough(name, source, request));
  if (name != kLLVMStage)
    return compilation->text();
  std::string text;
  NF_TRY(compilation->generateCode(&text));
  return text;
}

} // namespace nf
