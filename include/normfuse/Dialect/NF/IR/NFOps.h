// The nf dialect: tensor formulas with symbolic sizes.
#pragma once

#include "normfuse/Support/DType.h"
#include "normfuse/Support/Size.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace nf {

/// The most parts of a row that are reduced one by one in its kernel.
inline constexpr int64_t kMaxSegments = 512;

/// Each row of a mask that is stored in bits starts at a multiple of this many.
inline constexpr int64_t kBitsInWord = 32;

/// A streaming norm clamps its samples to this size.
inline constexpr double kLargestSample = 1e6;

using Shape = llvm::SmallVector<Size, 4>;
inline llvm::hash_code hash_value(const Size &size) { return size.hash(); }

namespace trait {
/// Each element of the result depends on the same element of each operand, after broadcasting.
template <typename Op>
struct Elementwise : mlir::OpTrait::TraitBase<Op, Elementwise> {};
/// Defined by its decomposition into primitives.
template <typename Op>
struct Composite : mlir::OpTrait::TraitBase<Op, Composite> {};
/// Each element of the result is an element of the only operand.
template <typename Op>
struct View : mlir::OpTrait::TraitBase<Op, View> {};
} // namespace trait

namespace detail {
struct SizesAttrStorage;
struct TensorTypeStorage;

enum class Elements { Same, Compared, Selected };
llvm::LogicalResult inferElementwise(std::optional<mlir::Location> location,
                                     mlir::ValueRange operands, Elements elements,
                                     llvm::SmallVectorImpl<mlir::Type> &types);
} // namespace detail

} // namespace nf

#include "normfuse/Dialect/NF/IR/NFDialect.h.inc"
#include "normfuse/Dialect/NF/IR/NFEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "normfuse/Dialect/NF/IR/NFAttributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "normfuse/Dialect/NF/IR/NFTypes.h.inc"
#define GET_OP_CLASSES
#include "normfuse/Dialect/NF/IR/NFOps.h.inc"

namespace nf {

/// Whether workers keep a count, a mean and a spread for it.
inline bool isMoment(ReduceKind kind) {
  return kind == ReduceKind::Mean || kind == ReduceKind::Spread;
}

inline TensorType typeOf(mlir::Value value) { return llvm::cast<TensorType>(value.getType()); }
inline llvm::ArrayRef<Size> shapeOf(mlir::Value value) { return typeOf(value).getShape(); }

/// The shape that operands of these shapes broadcast to, by the dialect's rule.
std::optional<Shape> broadcastShapes(llvm::ArrayRef<Size> a, llvm::ArrayRef<Size> b);
/// The number that an nf.constant holds.
std::optional<double> constantOf(mlir::Value value);

mlir::Type elementTypeOf(mlir::MLIRContext *context, DType type);
DType dtypeOf(mlir::Type elementType);

// The custom<Size> and custom<Sizes> directives.
mlir::ParseResult parseSize(mlir::AsmParser &parser, SizeAttr &size);
mlir::ParseResult parseSizes(mlir::AsmParser &parser, SizesAttr &sizes);
void printSize(mlir::AsmPrinter &printer, mlir::Operation *, SizeAttr size);
void printSizes(mlir::AsmPrinter &printer, mlir::Operation *, SizesAttr sizes);

} // namespace nf
