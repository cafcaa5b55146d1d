// The syntax tree. The parser builds it, and the resolver fills in what names refer to.
#pragma once

#include "Value.h"

#include "normfuse/Frontend/Source.h"

#include "llvm/ADT/StringMap.h"

namespace nf::frontend {
struct Builtin;
} // namespace nf::frontend

namespace nf::ast {

using frontend::Position;
struct Function;

/// A name or an operator, as written.
struct Word {
  std::string text;
  Position position;
};

struct Expression {
  /// A run of operators is one node, so that a long sum makes no deep tree.
  enum class Kind : uint8_t {
    Literal,     ///< `value`.
    Name,        ///< `name`.
    Tuple,       ///< `operands`.
    List,        ///< `operands`.
    Starred,     ///< `*operands[0]`, in a tuple or list.
    Unary,       ///< `name operands[0]`.
    Arithmetic,  ///< `operands` with `words` between them, applied from left to right.
    Comparison,  ///< `operands` with `words` between them, each on its two neighbours.
    Logical,     ///< `operands` with `name` between them, which is `and` or `or`.
    Conditional, ///< `operands[0] if operands[1] else operands[2]`.
    Call,        ///< `name(operands)`; `words` are their keywords, or empty.
    Attribute,   ///< `operands[0].name`.
    Subscript,   ///< `operands[0][operands[1]]`.
    Slice,       ///< `operands[0]:operands[1]:operands[2]`.
  };

  Kind kind = Kind::Literal;
  Position position; ///< Where it starts.
  Word name;
  frontend::Value value;
  std::vector<Expression> operands;
  std::vector<Word> words;

  // For a call, once resolved: one of the two, and the parameter that each operand goes to.
  const Function *function = nullptr;
  const frontend::Builtin *builtin = nullptr;
  std::vector<size_t> slots;

  bool isSequence() const { return kind == Kind::Tuple || kind == Kind::List; }
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    Assign,  ///< `targets[0] = targets[1] = values[0]`.
    Return,  ///< `return values[0]`.
    If,      ///< `blocks[i]` for the first true `values[i]`; one more block is the `else`.
    For,     ///< `for targets[0] in values[0]: blocks[0]`.
    Discard, ///< `values[0]` alone: a call that updates a State.
  };

  Kind kind = Kind::Assign;
  Position position;
  std::vector<Expression> targets, values;
  std::vector<Block> blocks;
  /// `a += b`, which is held as `a = a + b`.
  bool isAugmented = false;
};

/// The sizes in `Tensor[...]`. Their symbols are the function's size names and int parameters.
struct ShapePattern {
  std::vector<Size> sizes;
  /// Where among them `...` stands.
  std::optional<size_t> rest;
};

struct Parameter {
  Word name;
  Expression annotation;
  std::string annotationText;
  std::optional<Expression> defaultValue;
  bool isKeywordOnly = false;

  // Once resolved.
  nf::Parameter declared;
  ShapePattern shape;
};

struct File;

struct Function {
  Word name;
  std::vector<Parameter> parameters;
  std::string docstring;
  Block body;
  std::optional<Word> gradientName; ///< From `@custom_gradient(name)`.

  // Once resolved.
  const File *file = nullptr;
  const Function *gradient = nullptr;
  std::set<std::string> sizeNames;
  /// Its parameters, size names and variables. They hide constants, in all of the function.
  std::set<std::string> locals;

  bool hasState() const {
    return llvm::any_of(parameters, [](const Parameter &p) { return p.declared.isState; });
  }
};

/// `from normfuse.library import name as alias`. The name may be `*`.
struct Import {
  Word name, alias;
};

struct File {
  explicit File(frontend::SourceText text) : text(std::move(text)) {}

  frontend::SourceText text;
  std::vector<Import> imports;
  std::vector<Function> functions;
  Block assignments; ///< Those at the top level.

  // Once resolved.
  llvm::StringMap<frontend::Value> constants;
  std::vector<FunctionDeclaration> declarations; ///< One for each function.
};

} // namespace nf::ast
