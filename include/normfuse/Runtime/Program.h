// A compiled function as plain data: all that the runtime needs, and nothing of the compiler.
#pragma once

#include "normfuse/Support/Condition.h"
#include "normfuse/Support/DType.h"

namespace nf {

/// The numbers of every enum here are stored in bundles: add to the end.
enum class Target : uint8_t { CPU = 0, SM80 = 1, SM90A = 2 };

/// Symbols that the runtime binds, beside the sizes, strides and addresses of the arguments.
inline constexpr const char *kThreadsSymbol = "device.threads";
inline constexpr const char *kMultiprocessorsSymbol = "device.multiprocessors";
/// The most shared memory that a block can opt in to.
inline constexpr const char *kSharedBytesSymbol = "device.shared_bytes";

/// Something that the caller passes to a program: an input, or memory for an output.
struct Operand {
  enum class Role : uint8_t {
    Parameter, ///< Parameter `index` of the source function.
    Result,    ///< Result `index`.
    Tape,      ///< Tape entry `index`: written by a forward program, read by its backward one.
    Cotangent, ///< The gradient that arrives for result `index`.
    Gradient,  ///< The gradient of parameter `index`.
  };
  Role role = Role::Parameter;
  int index = 0;
  /// Unique in the program, and the stem of its stride and address symbols: a parameter's own name,
  /// or `result.y`, `tape.0`, `cotangent.y`, `grad.x`.
  std::string name;
  /// What a user calls it: `x`, `y`, or for a tape entry the variable or expression that it holds.
  std::string label;
  bool isScalar = false; ///< A run-time number: a double, or with `isInteger` an int64_t.
  bool isRead = false;   ///< If neither read nor written, only its sizes matter.
  bool isWritten = false;
  /// On a forward program's parameter: whether any of its backward programs may read the elements.
  bool isKept = true;
  DType dtype = DType::F32;
  std::vector<Size> sizes;
  std::vector<Size> strides; ///< In elements.
  bool isInteger = false;
  /// Of a float that must lie in [0, 1]: the `file:line:column` that takes it as a probability.
  std::string probabilityAt;
  /// Of an integer: whether it is an `Index`, and so the value of the symbol `name`.
  bool isPosition = false;
  /// Of a `Cache`: the axis, begin and end of the rows that the forward call appends. Else empty.
  std::vector<Size> appended;
};

/// A demand of the source on its arguments. A call that fails one is the user's error.
struct Check {
  Condition condition;
  std::string location; ///< `file:line:column`
  std::string message;  ///< Each `{}` stands for the next of `values`.
  std::vector<Size> values;
};

/// A demand on the elements of an `Int` argument, or on those in a strided part of it.
struct IndexCheck {
  int operand = 0;
  Size offset;
  std::vector<Size> sizes, strides;
  Size least, limit; ///< Each is at least the one and below the other, unless it is `ignored`.
  std::optional<int64_t> ignored;
  std::string location; ///< `file:line:column`
};

/// A tensor map takes 128 bytes, and every other kernel argument eight.
struct KernelArgument {
  enum class Kind : uint8_t {
    Operand,   ///< The address of operand `index`'s first element, or a scalar's bits.
    Temporary, ///< The address of temporary `index`.
    Integer,   ///< `value`, as an int64_t.
    TensorMap, ///< The launch's tensor map `index`, as a `.param .align 64 .b8 name[128]`.
  };
  Kind kind = Kind::Operand;
  int index = 0;
  Size value;
};

/// What `cp.async.bulk.tensor` needs to move tiles of a tensor. Axes go from the innermost, whose
/// elements are adjacent. Loads give zeros outside the tensor, and stores skip it. If a size is 0,
/// the kernel is given a blank map, which it must not use.
struct TensorMap {
  KernelArgument base; ///< An Operand or a Temporary.
  Size byteOffset;     ///< From `base` to the first element, whose address is a multiple of 16.
  DType dtype = DType::F32;
  std::vector<Size> sizes; ///< From one to five.
  /// Of each axis but the innermost; multiples of 16. That of an axis of size 1 is ignored.
  std::vector<Size> byteStrides;
  std::vector<int> box; ///< The sizes of a tile.
  int swizzleBytes = 0; ///< 0 for none, 32, 64 or 128.
};

/// A dense run of memory that a launch writes, in whole or in part.
struct WrittenBuffer {
  KernelArgument base; ///< An Operand or a Temporary.
  Size byteOffset;
  Size elements;
  DType dtype = DType::F32;
  bool isBitMask = false; ///< Each bit of an element is a value of its own.
};

/// A CPU kernel is a `void(const int64_t *arguments, int64_t task)`, called once for each task in
/// any order and on any thread. A GPU kernel has one parameter for each argument.
struct Launch {
  std::string kernel; ///< The symbol in `code`; letters, digits and underscores.
  std::vector<KernelArgument> arguments;
  Size tasks;              ///< CPU tasks, or blocks of a 1-D grid. With none, nothing is launched.
  Size threads;            ///< CPU: the most threads worth waking. GPU: threads in a 1-D block.
  int64_t sharedBytes = 0; ///< Dynamic shared memory.
  int64_t cluster = 1;     ///< Blocks in a cluster.

  std::string schedule;   ///< The choices made, in words.
  std::vector<int> lines; ///< The source lines computed here.
  Size bytesMoved;        ///< The least traffic that the kernel's operands need.
  Size flops;

  std::vector<TensorMap> tensorMaps;
  /// GPU: none, or one launch of another kernel in `code` that gives the same results. The runtime
  /// compares the two once, and runs the fallback from then on if they differ.
  std::vector<Launch> fallback;
  /// With a fallback, on the launch that has it: everything that either of the two writes.
  std::vector<WrittenBuffer> writes;

  /// CPU: a launch that only fills a temporary from an operand that is a Constant. It runs once,
  /// and the Constant keeps the temporary. A bundle drops this mark, which costs only time.
  struct Packing {
    int operand, temporary;
  };
  std::optional<Packing> packing;
};

struct Program {
  std::string function;
  Target target = Target::CPU;
  /// For the CPU, the comma-separated LLVM features that the code may use, such as `+avx2,+fma`.
  std::string features;
  /// PTX text, or a position-independent ELF object with no undefined symbols.
  std::string code;

  /// Inputs, then outputs. A parameter that is None or a compile-time value has no operand.
  std::vector<Operand> operands;
  /// The sizes compiled in, by their names in the source. Operands' sizes keep the names, so that
  /// errors can use them; each entry is also a guard.
  SymbolValues fixedSizes;
  std::vector<Check> checks;
  std::vector<IndexCheck> indexChecks; ///< Only a forward program has any.
  /// What the code assumes. A call that fails one is valid, but needs another program.
  std::vector<Condition> guards;
  /// Sizes in bytes of the buffers between launches. The runtime places them in one workspace,
  /// each aligned to 256 bytes, and does not clear them.
  std::vector<Size> temporaries;
  std::vector<Launch> launches;     ///< In order.
  std::vector<std::string> remarks; ///< Why things were not fused.

  bool isPackedCopy(size_t temporary) const {
    for (const Launch &launch : launches)
      if (launch.packing && launch.packing->temporary == static_cast<int>(temporary))
        return true;
    return false;
  }
};

} // namespace nf
