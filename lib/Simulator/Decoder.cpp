// Statements, scopes and control flow. Operands are in DecoderOperands.cpp.
#include "Decoder.h"

#include "AsyncProducts.h"
#include "Instructions/Instructions.h"
#include "Message.h"
#include "Module.h"
#include "Reconvergence.h"

#include <algorithm>
#include <utility>

namespace nf::sim {
namespace {

constexpr uint64_t kMaxParameterBytes = 32764;
constexpr uint64_t kMaxLocalBytes = uint64_t{512} * 1024;
constexpr uint64_t kMaxStaticSharedBytes = uint64_t{48} * 1024;
constexpr size_t kMaxInstructions = size_t{1} << 22;

const OpcodeTable &opcodes() {
  static const OpcodeTable kTable = [] {
    OpcodeTable table = {
        {"bra", [](Decoder &d) { d.emitBranch(); }},
        {"call", [](Decoder &d) { d.emitCall(); }},
        {"ret", [](Decoder &d) { d.emitReturn(); }},
        {"exit", [](Decoder &d) { d.emitExit(); }},
    };
    for (auto add :
         {addArithmetic, addBitwise, addCompare, addConvert, addMove, addMatrix, addMemory,
          addMemoryBarriers, addAtomic, addWarpLevel, addWarpgroup, addSynchronization})
      add(table);
    return table;
  }();
  return kTable;
}

Step branch(Warp &, const Instruction &, LaneMask) { return Step::Branch; }
Step exitThread(Warp &, const Instruction &, LaneMask) { return Step::Exit; }

} // namespace

std::string Decoder::decode(const syntax::Function &function) {
  kernel_.name = function.name;
  kernel_.rules = function.rules;
  line_ = function.line;
  if (function.rules.requiredCluster || function.rules.needsCluster)
    requireArchitecture(90);
  for (const syntax::Variable &variable : module_.syntax().variables)
    moduleScope_.symbols[variable.name] = {&variable, variable.space, {}, {}};

  frames_.push_back({&function, std::deque<Scope>(1), std::nullopt});
  declareParameters(function);
  decodeScope(function.body);
  emitExit();
  line_ = function.line;
  finish();
  return error_;
}

void Decoder::declareParameters(const syntax::Function &function) {
  uint64_t end = 0;
  for (const syntax::Variable &parameter : function.parameters) {
    Extent extent{alignUp(end, parameter.alignment), parameter.bytes};
    kernel_.parameters.push_back(extent);
    frames_.back().scopes.back().symbols[parameter.name] = {
        &parameter, Space::Param, extent.begin, {}};
    end = extent.end();
  }
  uint64_t limit = module_.syntax().version >= 81 ? kMaxParameterBytes : 4352;
  if (end > limit)
    fail(concat("the parameters take ", end, " bytes; the limit is ", limit));
}

void Decoder::finish() {
  if (kernel_.localBytes > kMaxLocalBytes)
    fail(concat("a thread has ", kernel_.localBytes, " bytes of local memory; the limit is ",
                kMaxLocalBytes));
  if (kernel_.staticSharedBytes > kMaxStaticSharedBytes)
    fail(concat("static shared memory takes ", kernel_.staticSharedBytes, " bytes; the limit is ",
                kMaxStaticSharedBytes));
  if (!error_.empty())
    return;
  for (Instruction &instruction : kernel_.code)
    if (instruction.flow == Instruction::Flow::Branch)
      instruction.target = labelTargets_[instruction.target];
  rankForReconvergence(kernel_.code);
}

void Decoder::fail(const std::string &why) {
  if (error_.empty())
    error_ = concat("kernel '", kernel_.name, "', PTX line ", line_, " `", module_.quoteLine(line_),
                    "`: ", why);
}

void Decoder::unsupported() {
  fail(concat("unknown instruction '", statement_.operation->opcode, "'"));
}

void Decoder::requireArchitecture(unsigned architecture) {
  if (module_.syntax().architecture < architecture)
    fail(concat("this needs .target sm_", architecture, " or later"));
}

void Decoder::requireSM90A() {
  if (module_.syntax().architecture != 90 || !module_.syntax().architectureSpecific)
    fail("this needs .target sm_90a");
}

void Decoder::declare(const syntax::Variable &variable) {
  if (variable.space == Space::Global || variable.space == Space::Const)
    return fail("declare .global and .const variables outside functions");
  Space space = variable.space == Space::Param ? Space::Local : variable.space;
  frames_.back().scopes.back().symbols[variable.name] = {&variable, space, {}, {}};
}

void Decoder::decodeScope(const syntax::Scope &scope) {
  Scope &names = frames_.back().scopes.emplace_back();
  for (const syntax::Statement &statement : scope.statements) {
    line_ = statement.line;
    const auto *label = std::get_if<syntax::Label>(&statement.node);
    if (label && !names.labels.emplace(label->name, newLabel()).second)
      fail(concat("the label '", label->name, "' is defined twice"));
  }
  for (const syntax::Statement &statement : scope.statements) {
    if (!error_.empty())
      break;
    line_ = statement.line;
    if (const auto *operation = std::get_if<syntax::Operation>(&statement.node))
      decodeOperation(*operation);
    else if (const auto *variable = std::get_if<syntax::Variable>(&statement.node))
      declare(*variable);
    else if (const auto *label = std::get_if<syntax::Label>(&statement.node))
      bindLabel(names.labels[label->name]);
    else
      decodeScope(std::get<syntax::Scope>(statement.node));
  }
  frames_.back().scopes.pop_back();
}

void Decoder::decodeOperation(const syntax::Operation &operation) {
  statement_ = {};
  statement_.operation = &operation;
  std::string_view name = operation.opcode;
  for (size_t dot; (dot = name.rfind('.')) != std::string_view::npos;) {
    statement_.modifiers.insert(statement_.modifiers.begin(), name.substr(dot + 1));
    name = name.substr(0, dot);
  }
  statement_.name = name;
  auto entry = opcodes().find(name);
  if (entry == opcodes().end())
    return unsupported();

  if (operation.guard)
    statement_.guard = lookUp(*operation.guard, kPredicate, Fit::Exact, false).reg;
  size_t first = statement_.firstInstruction = kernel_.code.size();
  entry->second(*this);
  if (!statement_.modifiers.empty())
    unsupported();
  if (operandsLeft() != 0)
    fail("too many operands");
  if (kernel_.code.size() > kMaxInstructions)
    fail(concat("a kernel may have at most ", kMaxInstructions, " instructions"));
  if (!error_.empty())
    return;

  for (const Widening &widening : statement_.widenings)
    emitWidening(widening);
  kernel_.code[first].counted = true;
  applyGuard(first);
  watchRegisters(first);
  if (pendingCall_)
    inlineCall();
  else if (kernel_.code.back().flow == Instruction::Flow::Branch)
    bindLabel(newLabel());
}

void Decoder::applyGuard(size_t first) {
  const std::optional<Operand> &written = statement_.operation->guard;
  if (!written || !statement_.guard)
    return;
  std::vector<Instruction> &code = kernel_.code;
  Reg guard = *statement_.guard;
  if (code.size() - first > 1) {
    // An early part of the statement may overwrite its own guard.
    Reg copy = temporary(kPredicate);
    emitCopy(copy, guard, kPredicate);
    std::rotate(code.begin() + static_cast<ptrdiff_t>(first++), code.end() - 1, code.end());
    guard = copy;
  }
  for (size_t pc = first; pc < code.size(); ++pc) {
    code[pc].guard = guard;
    code[pc].guarded = true;
    code[pc].guardNegated = written->negated;
  }
}

void Decoder::watchRegisters(size_t first) {
  std::vector<Reg> registers = statement_.written;
  registers.insert(registers.end(), statement_.read.begin(), statement_.read.end());
  if (registers.empty() || opcode() == "wgmma")
    return;
  auto written = static_cast<uint32_t>(statement_.written.size());
  bool isMove = opcode() == "mov" && written == 1 && registers.size() <= 2;
  Instruction &watch = emit(isMove ? AsyncProducts::watchMove : AsyncProducts::watch,
                            std::move(registers), {.variant = written});
  if (const std::optional<Operand> &guard = statement_.operation->guard) {
    watch.guard = statement_.guard.value_or(Reg{});
    watch.guarded = true;
    watch.guardNegated = guard->negated;
  }
  std::vector<Instruction> &code = kernel_.code;
  std::rotate(code.begin() + static_cast<ptrdiff_t>(first), code.end() - 1, code.end());
}

Instruction &Decoder::emit(Handler handler, std::vector<Reg> operands, const Modifiers &modifiers) {
  if (!handler)
    unsupported();
  Instruction &instruction = kernel_.code.emplace_back();
  instruction.run = handler;
  instruction.operands = std::move(operands);
  instruction.modifiers = modifiers;
  instruction.line = line_;
  return instruction;
}

Reg Decoder::compute(Type type, Handler handler, std::vector<Reg> sources,
                     const Modifiers &modifiers) {
  Reg result = temporary(type);
  sources.insert(sources.begin(), result);
  emit(handler, std::move(sources), modifiers);
  return result;
}

uint32_t Decoder::newLabel() {
  labelTargets_.push_back(0);
  return labelTargets_.size() - 1;
}

void Decoder::emitJump(uint32_t label) {
  Instruction &jump = emit(branch, {});
  jump.flow = Instruction::Flow::Branch;
  jump.target = label;
}

void Decoder::bindLabel(uint32_t label) {
  // Falling into a label is a jump too: diverged lanes meet only at jumps.
  const std::vector<Instruction> &code = kernel_.code;
  if (!code.empty() && (code.back().flow == Instruction::Flow::Straight || code.back().guarded))
    emitJump(label);
  labelTargets_[label] = code.size();
}

void Decoder::emitBranch() {
  take("uni");
  std::string_view name = next().name;
  const std::deque<Scope> &scopes = frames_.back().scopes;
  for (size_t depth = scopes.size(); depth-- > 0;) {
    auto label = scopes[depth].labels.find(name);
    if (label != scopes[depth].labels.end())
      return emitJump(label->second);
  }
  fail(concat("unknown label '", name, "'"));
}

void Decoder::emitExit() { emit(exitThread, {}).flow = Instruction::Flow::Exit; }

void Decoder::emitReturn() {
  take("uni");
  if (std::optional<uint32_t> label = frames_.back().returnLabel)
    emitJump(*label);
  else
    emitExit();
}

void Decoder::emitCall() {
  take("uni");
  const Operand *results = peek().kind == Operand::List ? &next() : nullptr;
  std::string_view name = next().name;
  const Operand *arguments = operandsLeft() != 0 ? &next() : nullptr;

  const auto &functions = module_.syntax().functions;
  auto callee = std::ranges::find(functions, name, &syntax::Function::name);
  if (callee == functions.end() || callee->isKernel)
    return fail(concat("'", name, "' is not a function defined in this module"));
  if (std::ranges::find(frames_, &*callee, &Frame::function) != frames_.end())
    return fail("recursion is not simulated");
  emitJump(newLabel());
  pendingCall_ = {&*callee, results, arguments, newLabel()};
}

void Decoder::bindArguments(const std::vector<syntax::Variable> &parameters,
                            const Operand *arguments, Scope &scope) {
  if (parameters.size() != (arguments ? arguments->items.size() : 0))
    return fail("the call does not match the function's parameters");
  for (size_t i = 0; arguments && i < parameters.size(); ++i) {
    Symbol *argument = findSymbol(arguments->items[i].name);
    if (!argument || argument->space != Space::Local || parameters[i].space != Space::Param)
      return fail("a call's arguments must be .param variables");
    addressOf(*argument);
    scope.symbols[parameters[i].name] = *argument;
  }
}

void Decoder::inlineCall() {
  std::optional<Call> call = std::exchange(pendingCall_, std::nullopt);
  if (!call)
    return;
  uint32_t entry = kernel_.code.back().target;
  if (kernel_.code.back().guarded)
    emitJump(call->returnLabel);
  Frame frame{call->callee, std::deque<Scope>(1), call->returnLabel};
  bindArguments(call->callee->results, call->results, frame.scopes.back());
  bindArguments(call->callee->parameters, call->arguments, frame.scopes.back());
  frames_.push_back(std::move(frame));
  bindLabel(entry);
  decodeScope(call->callee->body);
  frames_.pop_back();
  bindLabel(call->returnLabel);
}

} // namespace nf::sim
