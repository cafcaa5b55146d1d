#include "Lexer.h"
#include "Message.h"
#include "SoftFloat.h"
#include "Syntax.h"

#include <charconv>

namespace nf::sim::syntax {
namespace {

constexpr unsigned kMaxNesting = 64;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 30;

template <typename T, typename... Base>
bool parseWhole(std::string_view text, T &value, Base... base) {
  const char *end = text.data() + text.size();
  auto result = std::from_chars(std::to_address(text.begin()), end, value, base...);
  return result.ec == std::errc() && result.ptr == end;
}

std::optional<Literal> parseNumber(std::string_view text) {
  Literal literal;
  int base = text.size() > 1 && text[0] == '0' ? 8 : 10;
  char prefix = base == 8 ? static_cast<char>(text[1] | ' ') : '\0';
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    base = prefix == 'b' ? 2 : 16;
    text.remove_prefix(2);
    if (prefix == 'f' || prefix == 'd')
      literal.kind = prefix == 'f' ? Literal::F32 : Literal::F64;
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    if (!parseWhole(text, value))
      return std::nullopt;
    return Literal{Literal::F64, std::bit_cast<uint64_t>(value)};
  }
  if (text.ends_with('U'))
    text.remove_suffix(1);
  if (!parseWhole(text, literal.bits, base))
    return std::nullopt;
  return literal;
}

/// After the first error every token is the end, so all loops stop.
class Parser {
public:
  explicit Parser(std::string_view text) : lexer_(text), token_(lexer_.next()) {}

  std::string parseModule(Module &module) {
    parseHeader(module);
    while (!atEnd())
      parseTopLevel(module);
    return error_;
  }

private:
  bool atEnd() const { return token_.kind == Token::End; }

  Token advance() {
    Token taken = token_;
    if (!atEnd())
      token_ = lexer_.next();
    return taken;
  }

  bool take(std::string_view text) {
    if (token_.text != text)
      return false;
    advance();
    return true;
  }

  void fail(const std::string &why) {
    if (error_.empty())
      error_ = concat("PTX line ", token_.line, ": ", why);
    token_ = {};
  }

  void expected(std::string_view what) {
    fail(concat("expected ", what, ", found ",
                atEnd() ? "the end of the text" : concat("'", token_.text, "'")));
  }

  void expect(std::string_view text) {
    if (!take(text))
      expected(concat("'", text, "'"));
  }

  std::string_view parseName() {
    if (token_.kind != Token::Word)
      expected("a name");
    return advance().text;
  }

  Literal parseLiteral() {
    bool negative = take("-");
    std::optional<Literal> literal;
    if (token_.kind == Token::Number)
      literal = parseNumber(token_.text);
    if (!literal) {
      expected("a number");
      return {};
    }
    advance();
    if (negative && literal->kind == Literal::Integer)
      literal->bits = -literal->bits;
    else if (negative)
      literal->bits ^= uint64_t{1} << (literal->kind == Literal::F32 ? 31 : 63);
    return *literal;
  }

  unsigned parseCount() {
    Literal literal = parseLiteral();
    if (literal.kind == Literal::Integer && literal.bits <= kMaxVariableBytes)
      return literal.bits;
    fail(concat("expected an integer from 0 to ", kMaxVariableBytes));
    return 0;
  }

  cuda::Dim3 parseDimensions() {
    cuda::Dim3 size{parseCount()};
    if (take(","))
      size.y = parseCount();
    if (take(","))
      size.z = parseCount();
    return size;
  }

  void skipPast(std::string_view text) {
    while (!atEnd() && token_.text != text)
      advance();
    expect(text);
  }

  /// Debug information and pragmas do not change what a kernel computes.
  bool skipAnnotation() {
    if (token_.text == ".loc" || token_.text == ".file") {
      for (unsigned line = token_.line; !atEnd() && token_.line == line;)
        advance();
    } else if (take(".pragma")) {
      skipPast(";");
    } else if (take(".section")) {
      skipPast("}");
    } else {
      return false;
    }
    return true;
  }

  void parseHeader(Module &module) {
    expect(".version");
    std::string_view version = token_.text;
    if (version.size() < 3 || version[version.size() - 2] != '.' ||
        !parseWhole(
            concat(version.substr(0, version.size() - 2), version.substr(version.size() - 1)),
            module.version))
      expected("a version such as 8.0");
    advance();

    expect(".target");
    std::string_view target = token_.text;
    module.architectureSpecific = target.ends_with('a');
    target.remove_suffix(module.architectureSpecific ? 1 : 0);
    if (!target.starts_with("sm_") || !parseWhole(target.substr(3), module.architecture))
      expected("a target such as sm_80");
    advance();
    while (take(","))
      parseName();
    expect(".address_size");
    expect("64");
  }

  void parseTopLevel(Module &module) {
    if (skipAnnotation())
      return;
    bool external = take(".extern");
    if (!take(".visible"))
      take(".weak");
    if (token_.text == ".entry" || token_.text == ".func")
      return parseFunction(module);
    for (Variable &variable : parseDeclaration()) {
      variable.external = external;
      module.variables.push_back(std::move(variable));
    }
  }

  std::optional<Space> takeSpace() {
    static constexpr std::pair<std::string_view, Space> kSpaces[] = {
        {".reg", Space::Register}, {".param", Space::Param},   {".global", Space::Global},
        {".const", Space::Const},  {".shared", Space::Shared}, {".local", Space::Local}};
    for (auto [name, space] : kSpaces)
      if (take(name))
        return space;
    return std::nullopt;
  }

  /// All of a declaration that comes before the name.
  Variable parseVariableType() {
    Variable variable;
    variable.line = token_.line;
    if (std::optional<Space> space = takeSpace())
      variable.space = *space;
    else
      expected("a declaration");
    if (take(".align"))
      variable.alignment = parseCount();
    if (!std::has_single_bit(variable.alignment))
      fail("an alignment must be a power of two");
    std::optional<Type> type;
    if (token_.kind == Token::Directive)
      type = Type::parse(token_.text.substr(1));
    if (!type)
      expected("a scalar type");
    advance();
    variable.type = type.value_or(kB32);
    variable.bytes = variable.type.bytes();
    variable.alignment = std::max(variable.alignment, variable.bytes);
    if (take(".ptr")) {
      takeSpace();
      if (take(".align"))
        parseCount();
    }
    return variable;
  }

  Variable parseDeclarator(Variable variable) {
    variable.name = parseName();
    if (take("<")) {
      variable.family = parseCount();
      expect(">");
    }
    while (take("[")) {
      variable.bytes *= token_.text == "]" ? 0 : parseCount();
      if (variable.bytes > kMaxVariableBytes)
        fail(concat("a variable may have at most ", kMaxVariableBytes, " bytes"));
      expect("]");
    }
    if (!take("="))
      return variable;
    bool braced = take("{");
    do
      variable.initializer.push_back(parseLiteral());
    while (braced && take(","));
    uint64_t given = variable.initializer.size() * variable.type.bytes();
    if (variable.bytes == 0)
      variable.bytes = given;
    if (given > variable.bytes)
      fail(concat("too many values for '", variable.name, "'"));
    if (braced)
      expect("}");
    return variable;
  }

  std::vector<Variable> parseDeclaration() {
    Variable common = parseVariableType();
    std::vector<Variable> variables;
    do
      variables.push_back(parseDeclarator(common));
    while (take(","));
    expect(";");
    return variables;
  }

  std::vector<Variable> parseParameters() {
    std::vector<Variable> parameters;
    if (!take("(") || take(")"))
      return parameters;
    do
      parameters.push_back(parseDeclarator(parseVariableType()));
    while (take(","));
    expect(")");
    return parameters;
  }

  void parseLaunchRules(LaunchRules &rules) {
    while (token_.kind == Token::Directive) {
      if (take(".maxntid"))
        rules.maxThreads = parseDimensions();
      else if (take(".reqntid"))
        rules.requiredThreads = parseDimensions();
      else if (take(".reqnctapercluster"))
        rules.requiredCluster = parseDimensions();
      else if (take(".maxclusterrank"))
        rules.maxClusterBlocks = parseCount();
      else if (take(".explicitcluster"))
        rules.needsCluster = true;
      else if (take(".minnctapersm") || take(".maxnreg"))
        parseCount();
      else if (!take(".noreturn") && !skipAnnotation())
        fail(concat("unknown directive '", token_.text, "'"));
    }
  }

  void parseFunction(Module &module) {
    Function function;
    function.line = token_.line;
    function.isKernel = advance().text == ".entry";
    function.results = parseParameters();
    function.name = parseName();
    function.parameters = parseParameters();
    parseLaunchRules(function.rules);
    if (take(";"))
      return;
    function.body = parseScope(0);
    module.functions.push_back(std::move(function));
  }

  Scope parseScope(unsigned depth) {
    Scope scope;
    if (depth > kMaxNesting)
      fail("braces are nested too deeply");
    expect("{");
    while (!atEnd() && token_.text != "}") {
      unsigned line = token_.line;
      if (skipAnnotation() || take(";"))
        continue;
      if (token_.text == "{") {
        scope.statements.push_back({line, parseScope(depth + 1)});
      } else if (token_.kind == Token::Directive) {
        for (Variable &variable : parseDeclaration())
          scope.statements.push_back({line, std::move(variable)});
      } else {
        scope.statements.push_back(parseOperationOrLabel());
      }
    }
    expect("}");
    return scope;
  }

  Statement parseOperationOrLabel() {
    unsigned line = token_.line;
    Operation operation;
    if (take("@"))
      operation.guard = parseScalar();
    operation.opcode = parseName();
    if (!operation.guard && take(":"))
      return {line, Label{operation.opcode}};
    if (token_.text != ";") {
      do
        operation.operands.push_back(parseOperand());
      while (take(","));
    }
    expect(";");
    return {line, std::move(operation)};
  }

  Operand parseScalar() {
    Operand operand;
    operand.negated = take("!");
    if (token_.kind != Token::Word) {
      operand.kind = Operand::Number;
      operand.literal = parseLiteral();
      return operand;
    }
    operand.name = advance().text;
    if (take("+") || token_.text == "-")
      operand.literal = parseLiteral();
    return operand;
  }

  std::vector<Operand> parseList(std::string_view close) {
    std::vector<Operand> items;
    if (token_.text != close) {
      do
        items.push_back(parseScalar());
      while (take(","));
    }
    expect(close);
    return items;
  }

  Operand parseOperand() {
    Operand operand;
    if (take("[")) {
      operand = parseScalar();
      operand.kind = Operand::Address;
      if (take(",")) {
        expect("{");
        operand.items = parseList("}");
      }
      expect("]");
    } else if (token_.text == "{" || token_.text == "(") {
      operand.kind = Operand::List;
      operand.items = parseList(advance().text == "{" ? "}" : ")");
    } else {
      Operand first = parseScalar();
      if (!take("|"))
        return first;
      operand.kind = Operand::Pair;
      operand.items = {first, parseScalar()};
    }
    return operand;
  }

  Lexer lexer_;
  Token token_;
  std::string error_;
};

} // namespace

uint64_t Literal::as(Type type) const {
  if (type.kind == Type::Predicate)
    return bits != 0 ? lowBits(32) : 0;
  if (kind == Integer || !type.isFloat() || (kind == F32 && type == kF32) ||
      (kind == F64 && type == kF64))
    return bits & lowBits(type.bits);
  FloatFormat written = kind == F32 ? FloatFormat::F32 : FloatFormat::F64;
  return encodeFloat(decodeFloat(bits, written), type.format, Rounding::NearestEven);
}

std::string parse(std::string_view text, Module &module) {
  return Parser(text).parseModule(module);
}

} // namespace nf::sim::syntax
