// Turns a kernel's syntax into instructions. The meaning of each opcode is in
// Instructions/, as a function that takes modifiers and operands from the
// Decoder and emits handlers.
#pragma once

#include "Kernel.h"

#include <deque>
#include <map>

namespace nf::sim {

class Decoder;
class Module;

using OpcodeTable = std::map<std::string_view, void (*)(Decoder &)>;

class Decoder {
public:
  using Operand = syntax::Operand;
  using Names = std::initializer_list<std::string_view>;

  Decoder(const Module &module, Kernel &kernel) : module_(module), kernel_(kernel) {}

  /// Returns the first error, with its line, or an empty string.
  std::string decode(const syntax::Function &function);

  /// Records an error. Decoding may go on, with registers that mean nothing.
  void fail(const std::string &why);
  void unsupported();
  void requireArchitecture(unsigned architecture);
  void requireSM90A();
  void noteAsyncProduct() { kernel_.hasAsyncProducts = true; }

  /// Without its modifiers: `ld`.
  std::string_view opcode() const { return statement_.name; }

  // Modifiers. One that is never taken is an error.
  bool take(std::string_view modifier);
  /// The index of the first of `names` that is present.
  std::optional<unsigned> takeAny(Names names);
  unsigned takeOneOf(Names names);
  void ignore(Names names);
  Type takeType();
  /// Generic if none is named.
  Space takeSpace();

  // Operands. One that is never taken is an error.
  size_t operandsLeft() const;
  const Operand &peek(size_t ahead = 0) const;
  const Operand &next();
  /// The next operand's `count` elements; a scalar is its own only element.
  std::vector<const Operand *> nextElements(size_t count);
  uint64_t nextInteger();
  bool isPredicate(const Operand &operand);

  /// ld, st and cvt accept a register wider than their type.
  enum class Fit : uint8_t { Exact, OrWider };
  Reg source(const Operand &operand, Type type, Fit fit = Fit::Exact);
  Reg destination(const Operand &operand, Type type, Fit fit = Fit::Exact);
  Reg source(Type type) { return source(next(), type); }
  Reg destination(Type type) { return destination(next(), type); }
  /// `d|p`; the predicate is empty if only `d` is written.
  std::pair<Reg, std::optional<Reg>> destinationPair(Type type);
  /// The 64-bit base of the next operand. Sets `modifiers.offset`, and corrects
  /// `modifiers.space` to the one where a named variable lies.
  Reg address(Modifiers &modifiers);
  /// The same with the offset added, for an access of 16 bytes or more.
  Reg wholeAddress(Space space);

  Reg constant(uint64_t bits, Type type);
  /// Valid until the end of the statement.
  Reg temporary(Type type);
  /// The flag that add.cc sets.
  Reg carry();

  Instruction &emit(Handler handler, std::vector<Reg> operands, const Modifiers &modifiers = {});
  /// Emits into a new temporary of `type`, which it returns.
  Reg compute(Type type, Handler handler, std::vector<Reg> sources,
              const Modifiers &modifiers = {});
  void emitCopy(Reg to, Reg from, Type type);
  /// Ends a statement whose result was computed into a temporary.
  void emitResult(Reg to, Reg result, Type type);

  void emitBranch();
  void emitExit();
  void emitReturn();
  /// Inlines the callee, whose parameters live in local memory.
  void emitCall();

private:
  struct Symbol {
    const syntax::Variable *variable = nullptr;
    /// Differs from the variable's for a call's parameters.
    Space space = Space::Register;
    /// Given at first use, so that a kernel pays only for what it touches.
    std::optional<uint64_t> address;
    std::map<uint64_t, Reg> registers;
  };
  struct Scope {
    std::map<std::string_view, Symbol> symbols;
    std::map<std::string_view, uint32_t> labels;
  };
  struct Frame {
    const syntax::Function *function;
    std::deque<Scope> scopes;
    std::optional<uint32_t> returnLabel;
  };
  struct Register {
    Reg reg;
    Type type;
  };
  struct Widening {
    Reg to, from;
    bool isSigned;
  };
  struct Statement {
    const syntax::Operation *operation = nullptr;
    std::string_view name;
    std::vector<std::string_view> modifiers;
    size_t nextOperand = 0, firstInstruction = 0;
    std::optional<Reg> guard;
    /// Run after the statement's own instructions.
    std::vector<Widening> widenings;
    size_t temporariesUsed[2] = {0, 0};
    /// Its 32-bit registers, in a kernel with `wgmma`.
    std::vector<Reg> written, read;
  };

  void declareParameters(const syntax::Function &function);
  void declare(const syntax::Variable &variable);
  void decodeScope(const syntax::Scope &scope);
  void decodeOperation(const syntax::Operation &operation);
  void applyGuard(size_t first);
  void watchRegisters(size_t first);
  void inlineCall();
  void bindArguments(const std::vector<syntax::Variable> &parameters, const Operand *arguments,
                     Scope &scope);
  void finish();

  uint32_t newLabel();
  void emitJump(uint32_t label);
  void bindLabel(uint32_t label);

  Symbol *findSymbol(std::string_view name);
  std::optional<Register> findRegister(std::string_view name);
  std::optional<Register> findSpecial(std::string_view name);
  Register lookUp(const Operand &operand, Type type, Fit fit, bool written);
  uint64_t addressOf(Symbol &symbol);
  Reg allocate(Type type);
  void emitWidening(const Widening &widening);

  const Module &module_;
  Kernel &kernel_;
  std::string error_;
  unsigned line_ = 0;
  Statement statement_;

  Scope moduleScope_;
  std::deque<Frame> frames_;
  std::vector<uint32_t> labelTargets_;
  struct Call {
    const syntax::Function *callee;
    const Operand *results, *arguments;
    uint32_t returnLabel;
  };
  std::optional<Call> pendingCall_;

  std::map<std::pair<uint64_t, bool>, Reg> constants_;
  std::map<std::string_view, Reg> specials_;
  std::vector<Reg> temporaries_[2];
  std::optional<Reg> carry_;
};

} // namespace nf::sim
