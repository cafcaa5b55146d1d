// PTX as it is written. Every string_view points into the module's text.
#pragma once

#include "Types.h"
#include "normfuse/Runtime/CUDA/Driver.h"

#include <string>
#include <variant>
#include <vector>

namespace nf::sim::syntax {

struct Literal {
  enum Kind : uint8_t { Integer, F32, F64 };

  Kind kind = Integer;
  uint64_t bits = 0;

  /// The bits that stand for this literal in an operand of `type`.
  uint64_t as(Type type) const;
};

struct Operand {
  enum Kind : uint8_t {
    Name,    // %r1, !%p, table+4
    Number,  // 0f3F800000
    Address, // [%rd1+16], [64], [%map, {%r1, %r2}]
    List,    // {%r1, %r2}, (param0)
    Pair,    // %r1|%p
  };

  Kind kind = Name;
  bool negated = false;
  std::string_view name;
  /// A number's value, or the offset from a name.
  Literal literal;
  std::vector<Operand> items;
};

struct Operation {
  std::optional<Operand> guard;
  /// With its modifiers: `ld.global.f32`.
  std::string_view opcode;
  std::vector<Operand> operands;
};

struct Variable {
  std::string_view name;
  unsigned line = 0;
  Space space = Space::Register;
  Type type;
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  /// `%r<8>` declares eight registers. Zero for a plain name.
  uint64_t family = 0;
  bool external = false;
  std::vector<Literal> initializer;
};

struct Label {
  std::string_view name;
};

struct Statement;
/// Braces: the scope of the names declared directly inside.
struct Scope {
  std::vector<Statement> statements;
};

struct Statement {
  unsigned line;
  std::variant<Operation, Variable, Label, Scope> node;
};

/// What a kernel's directives ask of its launches.
struct LaunchRules {
  std::optional<cuda::Dim3> maxThreads, requiredThreads, requiredCluster;
  std::optional<unsigned> maxClusterBlocks;
  bool needsCluster = false;
};

struct Function {
  std::string_view name;
  unsigned line = 0;
  bool isKernel = false;
  std::vector<Variable> results, parameters;
  LaunchRules rules;
  Scope body;
};

struct Module {
  /// 78 for `.version 7.8`.
  unsigned version = 0;
  /// 90 for `.target sm_90` and `sm_90a`; the latter runs on that card alone.
  unsigned architecture = 0;
  bool architectureSpecific = false;
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

/// Returns "PTX line N: why" if `text` is not PTX, or an empty string.
std::string parse(std::string_view text, Module &module);

} // namespace nf::sim::syntax
