// Modifiers, operands and the places of variables.
#include "Decoder.h"

#include "Instructions/Lanewise.h"
#include "Message.h"
#include "Module.h"
#include "SpecialRegisters.h"

#include <algorithm>

namespace nf::sim {
namespace {

bool isWide(Type type) { return type.bits == 64; }

std::string describe(Type type) {
  return type == kPredicate ? "a predicate" : concat(type.bits, " bits wide");
}

} // namespace

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(statement_.modifiers, modifier);
  if (found == statement_.modifiers.end())
    return false;
  statement_.modifiers.erase(found);
  return true;
}

std::optional<unsigned> Decoder::takeAny(Names names) {
  for (unsigned i = 0; i < names.size(); ++i)
    if (take(names.begin()[i]))
      return i;
  return std::nullopt;
}

unsigned Decoder::takeOneOf(Names names) {
  if (std::optional<unsigned> index = takeAny(names))
    return *index;
  unsupported();
  return 0;
}

void Decoder::ignore(Names names) {
  for (std::string_view name : names)
    take(name);
}

Type Decoder::takeType() {
  for (std::string_view modifier : statement_.modifiers) {
    if (std::optional<Type> type = Type::parse(modifier)) {
      take(modifier);
      return *type;
    }
  }
  unsupported();
  return kB32;
}

Space Decoder::takeSpace() {
  if (take("shared::cluster")) {
    requireArchitecture(90);
    return Space::SharedCluster;
  }
  if (takeAny({"shared", "shared::cta"}))
    return Space::Shared;
  if (takeAny({"param", "param::entry", "param::func"}))
    return Space::Param;
  if (take("global"))
    return Space::Global;
  if (take("const"))
    return Space::Const;
  return take("local") ? Space::Local : Space::Generic;
}

size_t Decoder::operandsLeft() const {
  return statement_.operation->operands.size() - statement_.nextOperand;
}

const syntax::Operand &Decoder::peek(size_t ahead) const {
  static const Operand kMissing;
  return ahead < operandsLeft() ? statement_.operation->operands[statement_.nextOperand + ahead]
                                : kMissing;
}

const syntax::Operand &Decoder::next() {
  const Operand &operand = peek();
  if (operandsLeft() == 0)
    fail("too few operands");
  else
    ++statement_.nextOperand;
  return operand;
}

std::vector<const syntax::Operand *> Decoder::nextElements(size_t count) {
  const Operand &operand = next();
  std::vector<const Operand *> elements(count, &operand);
  bool isList = operand.kind == Operand::List;
  if ((isList ? operand.items.size() : 1) != count)
    fail(concat("expected a vector of ", count));
  else if (isList)
    for (size_t i = 0; i < count; ++i)
      elements[i] = &operand.items[i];
  return elements;
}

uint64_t Decoder::nextInteger() {
  const Operand &operand = next();
  if (operand.kind != Operand::Number)
    fail("expected an integer constant");
  return operand.literal.bits;
}

bool Decoder::isPredicate(const Operand &operand) {
  std::optional<Register> found = findRegister(operand.name);
  return found && found->type == kPredicate;
}

Reg Decoder::allocate(Type type) {
  Reg reg{kernel_.registerBytes};
  kernel_.registerBytes += kWarpSize * (isWide(type) ? 8 : 4);
  return reg;
}

Reg Decoder::constant(uint64_t bits, Type type) {
  auto [entry, added] = constants_.try_emplace({bits, isWide(type)});
  if (added) {
    entry->second = allocate(type);
    kernel_.constants.push_back({entry->second, isWide(type), bits});
  }
  return entry->second;
}

Reg Decoder::temporary(Type type) {
  // Widths never share a register: lanes waiting elsewhere keep values here.
  size_t width = isWide(type) ? 1 : 0;
  size_t index = statement_.temporariesUsed[width]++;
  if (index == temporaries_[width].size())
    temporaries_[width].push_back(allocate(type));
  return temporaries_[width][index];
}

Reg Decoder::carry() {
  if (!carry_)
    carry_ = allocate(kB32);
  return *carry_;
}

Decoder::Symbol *Decoder::findSymbol(std::string_view name) {
  std::deque<Scope> &scopes = frames_.back().scopes;
  for (size_t depth = scopes.size() + 1; depth-- > 0;) {
    Scope &scope = depth == 0 ? moduleScope_ : scopes[depth - 1];
    if (auto found = scope.symbols.find(name); found != scope.symbols.end())
      return &found->second;
  }
  return nullptr;
}

std::optional<Decoder::Register> Decoder::findRegister(std::string_view name) {
  uint64_t index = 0;
  Symbol *symbol = findSymbol(name);
  if (!symbol || symbol->variable->family != 0) {
    size_t digits = name.find_last_not_of("0123456789") + 1;
    std::string_view number = name.substr(digits);
    symbol = findSymbol(name.substr(0, digits));
    auto parsed =
        std::from_chars(std::to_address(number.begin()), std::to_address(number.end()), index);
    if (!symbol || parsed.ec != std::errc() || index >= symbol->variable->family)
      return std::nullopt;
  }
  if (symbol->space != Space::Register)
    return std::nullopt;
  auto [entry, added] = symbol->registers.try_emplace(index);
  if (added)
    entry->second = allocate(symbol->variable->type);
  return Register{entry->second, symbol->variable->type};
}

std::optional<Decoder::Register> Decoder::findSpecial(std::string_view name) {
  std::optional<SpecialRegister> special = findSpecialRegister(name);
  if (!special)
    return std::nullopt;
  requireArchitecture(special->architecture);
  auto [entry, added] = specials_.try_emplace(name);
  if (added) {
    entry->second = allocate(special->type);
    kernel_.specials.push_back({entry->second, special->value, special->axis});
  }
  return Register{entry->second, special->type};
}

Decoder::Register Decoder::lookUp(const Operand &operand, Type type, Fit fit, bool written) {
  std::optional<Register> found = findRegister(operand.name);
  if (!found && !written)
    found = findSpecial(operand.name);
  if (!found || operand.kind != Operand::Name || operand.literal.bits != 0) {
    fail(found || operand.name.empty() ? "expected a register"
                                       : concat("unknown register '", operand.name, "'"));
    return {temporary(type), type};
  }
  if (fit == Fit::Exact ? found->type.bits != type.bits : found->type.bits < type.bits)
    fail(concat("'", operand.name, "' is ", describe(found->type), ", but this operand is ",
                describe(type)));
  if (kernel_.hasAsyncProducts && found->type.bits == 32)
    (written ? statement_.written : statement_.read).push_back(found->reg);
  return *found;
}

uint64_t Decoder::addressOf(Symbol &symbol) {
  if (symbol.address)
    return *symbol.address;
  const syntax::Variable &variable = *symbol.variable;
  uint64_t address = 0;
  if (symbol.space == Space::Local) {
    address = alignUp(kernel_.localBytes, variable.alignment);
    kernel_.localBytes = address + variable.bytes;
  } else if (symbol.space == Space::Shared && variable.external) {
    address = kernel_.dynamicSharedAddress;
    kernel_.dynamicSharedAlignment = std::max(kernel_.dynamicSharedAlignment, variable.alignment);
  } else if (symbol.space == Space::Shared) {
    // The gap is one row of banks, so each variable keeps its bank.
    std::vector<Extent> &placed = kernel_.sharedVariables;
    address = kernel_.nextSharedAddress(variable.alignment);
    placed.push_back({address, variable.bytes});
    kernel_.staticSharedBytes =
        alignUp(kernel_.staticSharedBytes, variable.alignment) + variable.bytes;
    if (placed.back().end() > kDynamicSharedAddress)
      fail("static shared memory is too large");
  } else if (auto table = module_.tables().find(variable.name); table != module_.tables().end()) {
    address = table->second->extent().begin;
  } else {
    fail(concat("'", variable.name, "' has no address"));
  }
  symbol.address = address;
  return address;
}

Reg Decoder::source(const Operand &operand, Type type, Fit fit) {
  if (operand.kind == Operand::Number)
    return constant(operand.literal.as(type), type);
  if (operand.name == "WARP_SZ")
    return constant(kWarpSize, type);
  if (Symbol *symbol = findSymbol(operand.name);
      symbol && symbol->space != Space::Register && operand.kind == Operand::Name)
    return constant(addressOf(*symbol) + operand.literal.bits, type);

  Register found = lookUp(operand, type, fit, false);
  if (operand.negated && type != kPredicate)
    fail("only a predicate can be negated");
  if (operand.negated)
    return compute(type, lanewise<bool(bool)>([](bool p) { return !p; }), {found.reg});
  if (isWide(found.type) && !isWide(type))
    return compute(type, castLanes<uint32_t, uint64_t>(), {found.reg});
  return found.reg;
}

Reg Decoder::destination(const Operand &operand, Type type, Fit fit) {
  if (operand.name == "_")
    return temporary(type);
  Register found = lookUp(operand, type, fit, true);
  if (!isWide(found.type) || isWide(type))
    return found.reg;
  Reg narrow = temporary(type);
  statement_.widenings.push_back({found.reg, narrow, type.isSigned()});
  return narrow;
}

std::pair<Reg, std::optional<Reg>> Decoder::destinationPair(Type type) {
  const Operand &operand = next();
  if (operand.kind != Operand::Pair)
    return {destination(operand, type), std::nullopt};
  return {destination(operand.items[0], type), destination(operand.items[1], kPredicate)};
}

Reg Decoder::address(Modifiers &modifiers) {
  const Operand &operand = next();
  if (operand.kind != Operand::Address)
    fail("expected an address in brackets");
  modifiers.offset = operand.literal.bits;
  Reg base = constant(0, kB64);
  if (std::optional<Register> found = findRegister(operand.name)) {
    if (found->type.bits < (windowBase(modifiers.space) != 0 ? 32 : 64))
      fail(concat("'", operand.name, "' is too narrow for this address"));
    base = isWide(found->type) ? found->reg
                               : compute(kB64, castLanes<uint64_t, uint32_t>(), {found->reg});
  } else if (Symbol *symbol = findSymbol(operand.name)) {
    Space written = modifiers.space == Space::SharedCluster ? Space::Shared : modifiers.space;
    if (written != Space::Generic && written != symbol->variable->space)
      fail(concat("'", operand.name, "' is in another state space"));
    modifiers.space = symbol->space;
    modifiers.offset += addressOf(*symbol);
  } else if (!operand.name.empty()) {
    fail(concat("unknown name '", operand.name, "'"));
  }
  if (modifiers.space == Space::Generic || windowBase(modifiers.space) == windowBase(Space::Shared))
    kernel_.sharedGranule = std::min(kernel_.sharedGranule, modifiers.bytes);
  return base;
}

Reg Decoder::wholeAddress(Space space) {
  Modifiers m{.space = space, .bytes = 16};
  Reg base = address(m);
  if (space == Space::Generic)
    m.offset += windowBase(m.space);
  return compute(kB64, lanewise<uint64_t(uint64_t)>([](const Modifiers &m, uint64_t a) {
                   return a + m.offset;
                 }),
                 {base}, m);
}

void Decoder::emitCopy(Reg to, Reg from, Type type) {
  emit(isWide(type) ? castLanes<uint64_t, uint64_t>() : castLanes<uint32_t, uint32_t>(),
       {to, from});
}

void Decoder::emitResult(Reg to, Reg result, Type type) {
  // If the last step made the result, it can write the destination itself.
  std::vector<Instruction> &code = kernel_.code;
  if (code.size() > statement_.firstInstruction && code.back().operands.front() == result)
    code.back().operands.front() = to;
  else
    emitCopy(to, result, type);
}

void Decoder::emitWidening(const Widening &widening) {
  emit(widening.isSigned ? castLanes<int64_t, int32_t>() : castLanes<uint64_t, uint32_t>(),
       {widening.to, widening.from});
}

} // namespace nf::sim
