// Registration of the dialect, and the syntax of its types and attributes.
#include "Storage.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "normfuse/Dialect/NF/IR/NFDialect.cpp.inc"
#include "normfuse/Dialect/NF/IR/NFEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "normfuse/Dialect/NF/IR/NFAttributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "normfuse/Dialect/NF/IR/NFTypes.cpp.inc"
#define GET_OP_CLASSES
#include "normfuse/Dialect/NF/IR/NFOps.cpp.inc"

namespace nf {

ArrayRef<Size> SizesAttr::getValue() const { return getImpl()->value; }
ArrayRef<Size> TensorType::getShape() const { return getImpl()->shape; }
Type TensorType::getElementType() const { return getImpl()->elementType; }

void NFDialect::initialize() {
  addAttributes<SizeAttr, SizesAttr>();
  addTypes<TensorType, SavedType>();
  addOperations<
#define GET_OP_LIST
#include "normfuse/Dialect/NF/IR/NFOps.cpp.inc"
      >();
}

Operation *NFDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                          Location location) {
  return ConstantOp::create(builder, location, type, cast<FloatAttr>(value));
}

// A size is an integer, a name, or any other expression in quotes.
static ParseResult parseOne(AsmParser &parser, Size &size) {
  int64_t number;
  OptionalParseResult isNumber = parser.parseOptionalInteger(number);
  if (isNumber.has_value()) {
    size = number;
    return *isNumber;
  }
  SMLoc location = parser.getCurrentLocation();
  std::string text;
  if (parser.parseKeywordOrString(&text))
    return failure();
  std::optional<Size> parsed = Size::parse(text);
  if (!parsed)
    return parser.emitError(location, "expected a size");
  size = *parsed;
  return success();
}

static void printOne(AsmPrinter &printer, const Size &size) {
  if (std::optional<int64_t> number = size.constant())
    printer << *number;
  else
    printer.printKeywordOrString(size.str());
}

ParseResult parseSize(AsmParser &parser, SizeAttr &size) {
  Size value;
  if (parseOne(parser, value))
    return failure();
  size = SizeAttr::get(parser.getContext(), value);
  return success();
}

ParseResult parseSizes(AsmParser &parser, SizesAttr &sizes) {
  Shape values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return parseOne(parser, values.emplace_back()); }))
    return failure();
  sizes = SizesAttr::get(parser.getContext(), values);
  return success();
}

static void printList(AsmPrinter &printer, ArrayRef<Size> sizes) {
  printer << '[';
  llvm::interleaveComma(sizes, printer, [&](const Size &size) { printOne(printer, size); });
  printer << ']';
}

void printSize(AsmPrinter &printer, Operation *, SizeAttr size) {
  printOne(printer, size.getValue());
}

void printSizes(AsmPrinter &printer, Operation *, SizesAttr sizes) {
  printList(printer, sizes.getValue());
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  SizeAttr size;
  return parser.parseLess() || parseSize(parser, size) || parser.parseGreater() ? nullptr : size;
}

void SizeAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printOne(printer, getValue());
  printer << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SizesAttr sizes;
  return parser.parseLess() || parseSizes(parser, sizes) || parser.parseGreater() ? nullptr : sizes;
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printList(printer, getValue());
  printer << '>';
}

Type TensorType::parse(AsmParser &parser) {
  SizesAttr shape;
  Type element;
  if (parser.parseLess() || parseSizes(parser, shape) || parser.parseComma() ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  TensorType type = get(shape.getValue(), element);
  if (elementTypeOf(parser.getContext(), dtypeOf(element)) != element) {
    parser.emitError(
        parser.getNameLoc(),
        "expected elements of f16, bf16, f32, f64, f8E4M3FN, f8E5M2, i8, i1, i32 or i64");
    return {};
  }
  return type;
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printList(printer, getShape());
  printer << ", " << getElementType() << '>';
}

Type elementTypeOf(MLIRContext *context, DType type) {
  Builder builder(context);
  switch (type) {
  case DType::F32:
    return builder.getF32Type();
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F64:
    return builder.getF64Type();
  case DType::F8E4M3:
    return Float8E4M3FNType::get(context);
  case DType::F8E5M2:
    return Float8E5M2Type::get(context);
  case DType::I8:
    return builder.getI8Type();
  case DType::I32:
    return builder.getI32Type();
  case DType::I64:
    return builder.getI64Type();
  case DType::Bool:
    break;
  }
  return builder.getI1Type();
}

DType dtypeOf(Type type) {
  for (DType known : {DType::F32, DType::F16, DType::BF16, DType::F64, DType::F8E4M3, DType::F8E5M2,
                      DType::I8, DType::I32, DType::I64})
    if (elementTypeOf(type.getContext(), known) == type)
      return known;
  return DType::Bool;
}

} // namespace nf
