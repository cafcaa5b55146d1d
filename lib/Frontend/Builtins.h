// The built-in functions. Each is one entry in a table, in the file of its kind.
#pragma once

#include "Emitter.h"

namespace nf::frontend {

/// One call of a built-in, with an argument for each of its parameters.
struct BuiltinCall {
  Emitter &emitter;
  llvm::StringRef name;
  Position position;
  llvm::ArrayRef<Argument> arguments;

  const Argument &operator[](size_t index) const { return arguments[index]; }
};

struct Builtin {
  struct Parameter {
    Parameter(const char *name) : name(name) {}
    Parameter(const char *name, Value defaultValue) : name(name), defaultValue(defaultValue) {}
    llvm::StringRef name;
    std::optional<Value> defaultValue;
  };

  llvm::StringRef name;
  std::vector<Parameter> parameters;
  Result<Value> (*apply)(const BuiltinCall &);
  bool updatesState = false;
};

const Builtin *findBuiltin(llvm::StringRef name);
std::vector<llvm::StringRef> builtinNames();
bool isElementTypeName(llvm::StringRef name);

std::vector<Builtin> attentionBuiltins();
std::vector<Builtin> elementwiseBuiltins();
std::vector<Builtin> lossBuiltins();
std::vector<Builtin> normBuiltins();
std::vector<Builtin> randomBuiltins();
std::vector<Builtin> reductionBuiltins();
std::vector<Builtin> shapeBuiltins();

/// The larger or smaller of two compile-time numbers; nothing if either is something else.
std::optional<Value> extremeOfNumbers(bool isMaximum, const Value &a, const Value &b);

} // namespace nf::frontend
