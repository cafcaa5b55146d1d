#include "normfuse/Dialect/NF/IR/Ports.h"

#include "normfuse/Support/Layout.h"

using namespace mlir;

namespace nf {

static constexpr StringRef kRoleNames[] = {"parameter", "result",   "tape",
                                           "cotangent", "gradient", "update"};

static Port readPort(DictionaryAttr attributes, Type type, Port::Role role, unsigned position) {
  if (!attributes)
    attributes = DictionaryAttr::get(type.getContext());
  Port port{role, static_cast<int>(position)};
  if (auto name = attributes.getAs<StringAttr>("nf.role"))
    if (const auto *found = llvm::find(kRoleNames, name.getValue()); found != std::end(kRoleNames))
      port.role = static_cast<Port::Role>(found - kRoleNames);
  if (auto index = attributes.getAs<IntegerAttr>("nf.index"))
    port.index = static_cast<int>(index.getInt());
  auto label = attributes.getAs<StringAttr>("nf.label");
  port.label = label ? label.str() : "v" + std::to_string(position);
  port.isScalar = attributes.contains("nf.scalar");
  port.isState = attributes.contains("nf.state");
  if (auto place = attributes.getAs<StringAttr>("nf.probability"))
    port.probabilityAt = place.str();
  port.isPosition = attributes.contains("nf.position");
  if (auto rows = attributes.getAs<SizesAttr>("nf.appended"))
    port.appended = Shape(rows.getValue());
  if (auto timing = attributes.getAs<StringAttr>("nf.timing"))
    port.timing = timing == "first" ? Port::Timing::First : Port::Timing::Last;
  if (auto bits = attributes.getAs<SizesAttr>("nf.bits"))
    port.bits = Shape(bits.getValue());
  if (auto offset = attributes.getAs<SizeAttr>("nf.offset"))
    port.offset = offset.getValue();
  if (auto into = attributes.getAs<IntegerAttr>("nf.into"))
    port.into = static_cast<int>(into.getInt());

  ArrayRef<Size> shape = cast<TensorType>(type).getShape();
  auto order = attributes.getAs<DenseI32ArrayAttr>("nf.order");
  Layout layout = order ? Layout::dense(order.asArrayRef().vec())
                        : Layout::rowMajor(static_cast<int>(shape.size()));
  auto strides = attributes.getAs<SizesAttr>("nf.strides");
  port.strides = strides ? strides.getValue().vec() : layout.stridesFor(shape);
  port.order = layout.order;
  return port;
}

Port Port::ofArgument(func::FuncOp function, unsigned position) {
  return readPort(function.getArgAttrDict(position), function.getArgumentTypes()[position],
                  Role::Parameter, position);
}

Port Port::ofResult(func::FuncOp function, unsigned position) {
  return readPort(function.getResultAttrDict(position), function.getResultTypes()[position],
                  Role::Result, position);
}

std::string Port::name() const {
  if (role == Role::Parameter || role == Role::Update)
    return label;
  if (role == Role::Tape)
    return "tape." + std::to_string(index);
  return (role == Role::Gradient ? "grad" : kRoleNames[static_cast<int>(role)].str()) + "." + label;
}

DictionaryAttr Port::attributes(MLIRContext *context) const {
  Builder builder(context);
  NamedAttrList list;
  list.set("nf.role", builder.getStringAttr(kRoleNames[static_cast<int>(role)]));
  list.set("nf.index", builder.getI64IntegerAttr(index));
  list.set("nf.label", builder.getStringAttr(label));
  if (!strides.empty())
    list.set("nf.strides", SizesAttr::get(context, strides));
  if (!llvm::is_sorted(order))
    list.set("nf.order", builder.getDenseI32ArrayAttr(order));
  if (isScalar)
    list.set("nf.scalar", builder.getUnitAttr());
  if (isState)
    list.set("nf.state", builder.getUnitAttr());
  if (!probabilityAt.empty())
    list.set("nf.probability", builder.getStringAttr(probabilityAt));
  if (isPosition)
    list.set("nf.position", builder.getUnitAttr());
  if (appended)
    list.set("nf.appended", SizesAttr::get(context, *appended));
  if (timing != Timing::Any)
    list.set("nf.timing", builder.getStringAttr(timing == Timing::First ? "first" : "last"));
  if (bits)
    list.set("nf.bits", SizesAttr::get(context, *bits));
  if (offset != 0)
    list.set("nf.offset", SizeAttr::get(context, offset));
  if (into)
    list.set("nf.into", builder.getI64IntegerAttr(*into));
  return list.getDictionary(context);
}

void setResults(func::FuncOp function, ValueRange values, ArrayRef<Port> ports) {
  MLIRContext *context = function.getContext();
  SmallVector<Value> results(values); // `values` may be the terminator's own operands.
  Block &body = function.front();
  if (body.empty() || !isa<func::ReturnOp>(body.back())) {
    OpBuilder builder = OpBuilder::atBlockEnd(&body);
    func::ReturnOp::create(builder, function.getLoc());
  }
  body.back().setOperands(results);
  function.setType(FunctionType::get(context, function.getArgumentTypes(), TypeRange(results)));
  function.setAllResultAttrs(
      llvm::map_to_vector(ports, [&](const Port &port) { return port.attributes(context); }));
}

BlockArgument appendArgument(func::FuncOp function, TensorType type, const Port &port) {
  (void)function.insertArgument(function.getNumArguments(), type,
                                port.attributes(function.getContext()), function.getLoc());
  return function.getArguments().back();
}

} // namespace nf
