// Losses, written in primitives.
#include "Builtins.h"

#include <cmath>

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

/// `labels`, with a last axis of size 1 and otherwise the very sizes of `logits`.
Result<Tensor> labelsFor(const BuiltinCall &call, const Tensor &logits) {
  Emitter &emitter = call.emitter;
  if (!call[1].value.is<Tensor>() || !call[1].value.as<Tensor>()->isInt())
    return emitter.expected(call[1], "an Int tensor of labels",
                            "annotate the parameter as Int[...]");
  const Tensor &labels = *call[1].value.as<Tensor>();
  Complaint complaint{.position = call.position,
                      .hint = "the classes are the last axis, and the labels have all the others"};
  complaint << StringRef("logits of ") << logits.shape() << StringRef(" cannot have labels of ")
            << labels.shape();
  if (labels.rank() + 1 != logits.rank())
    return emitter.error(complaint);
  for (auto [wanted, found] : llvm::zip(logits.shape(), labels.shape())) {
    if (!emitter.canMatch(wanted, found))
      return emitter.error(complaint);
    NF_TRY(emitter.requireEqual(wanted, found, complaint));
  }
  Shape shape(logits.shape());
  shape.back() = 1;
  return emitter.reshape(call.position, labels, shape);
}

class CrossEntropy {
public:
  CrossEntropy(const BuiltinCall &call, const Tensor &logits, const Tensor &labels, int64_t ignored)
      : emitter_(call.emitter), position_(call.position), logits_(logits.value),
        labels_(labels.value), classes_(logits.shape().back()), last_(logits.rank() - 1),
        counts_(compare(Predicate::NE, labels_, integer(ignored))) {}

  mlir::Value ofEachRow() {
    const mlir::Value largest = make<StopGradientOp>(reduce(ReduceKind::Max, logits_, last_));
    const mlir::Value weights = make<ExpOp>(make<SubOp>(logits_, largest));
    const mlir::Value logSum = make<LogOp>(reduce(ReduceKind::Sum, weights, last_));
    const mlir::Value loss = make<AddOp>(logSum, make<SubOp>(largest, labelled()));
    // A factor, so that a stray label spoils its row's gradient too.
    const mlir::Value isClass = make<AndOp>(compare(Predicate::GE, labels_, integer(0)),
                                            compare(Predicate::LT, labels_, integer(classes_)));
    const mlir::Value isStray = make<AndOp>(counts_, make<NotOp>(isClass));
    const mlir::Value factor = make<SelectOp>(isStray, number(NAN), number(1));
    return make<SelectOp>(counts_, make<MulOp>(loss, factor), number(0));
  }

  mlir::Value total() { return sumOfAll(ofEachRow()); }

  mlir::Value mean() {
    const mlir::Value sum = total();
    return make<DivOp>(sum, sumOfAll(emitter_.convert(position_, counts_, emitter_.computeType)));
  }

private:
  template <typename Op, typename... Arguments>
  mlir::Value make(const Arguments &...arguments) {
    return emitter_.make<Op>(position_, arguments...);
  }
  mlir::Value number(double value) { return emitter_.constant(position_, value); }
  mlir::Value integer(const Size &value) { return emitter_.integers({value, position_})->value; }
  mlir::Value compare(Predicate predicate, mlir::Value a, mlir::Value b) {
    return make<CompareOp>(predicate, a, b);
  }
  mlir::Value reduce(ReduceKind kind, mlir::Value x, ArrayRef<int64_t> axes) {
    return make<ReduceOp>(kind, x, axes);
  }
  mlir::Value sumOfAll(mlir::Value x) {
    return reduce(ReduceKind::Sum, x, llvm::to_vector(llvm::seq(last_)));
  }

  /// The label's logit, as a sum of one term. It rides in the sweep for the maximum, and its
  /// gradient is a selection rather than a scatter.
  mlir::Value labelled() {
    Shape row(last_ + 1, 1);
    row.back() = classes_;
    const mlir::Value columns = make<IotaOp>(TensorType::get(row, emitter_.typeFor(DType::I32)));
    const mlir::Value isLabel =
        compare(Predicate::EQ, columns, emitter_.convert(position_, labels_, DType::I32));
    return reduce(ReduceKind::Sum, make<SelectOp>(isLabel, logits_, number(0)), last_);
  }

  Emitter &emitter_;
  Position position_;
  mlir::Value logits_, labels_;
  Size classes_;
  int64_t last_;
  mlir::Value counts_; ///< Whether each row does.
};

Result<Value> crossEntropy(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_TRY(emitter.checkOutsideLoop(call.position, quoted(call.name),
                                  "stack the logits, and take the loss after the loop"));
  NF_ASSIGN(logits, emitter.floats(call[0]));
  NF_ASSIGN(labels, labelsFor(call, logits));
  NF_ASSIGN(ignored, emitter.integer(call[2], "ignore_index"));
  const auto *reduction = call[3].value.as<std::string>();
  if (!reduction || !llvm::is_contained({"mean", "sum", "none"}, *reduction))
    return emitter.error(call[3].position, "reduction must be \"mean\", \"sum\" or \"none\"",
                         "leave it out for the mean");
  const Size classes = logits.shape().back();
  Complaint complaint{.position = call.position, .hint = "the classes are the last axis"};
  complaint << StringRef("there must be from 1 to 2**31 - 1 classes, not ") << classes;
  NF_TRY(emitter.requireAtLeast(classes, 1, complaint));
  NF_TRY(emitter.requireAtLeast(INT32_MAX, classes, complaint));
  emitter.create<RequireIndicesOp>(call.position, labels.value, Size(0), classes,
                                   mlir::IntegerAttr::get(emitter.typeFor(DType::I64), ignored));

  CrossEntropy loss(call, logits, labels, ignored);
  if (*reduction == "none")
    return Value(emitter.reshape(call.position, {loss.ofEachRow()}, logits.shape().drop_back()));
  return Value(
      emitter.reshape(call.position, {*reduction == "sum" ? loss.total() : loss.mean()}, {}));
}

} // namespace

std::vector<Builtin> lossBuiltins() {
  return {{"cross_entropy",
           {"logits", "labels", {"ignore_index", Size(-100)}, {"reduction", std::string("mean")}},
           crossEntropy}};
}

} // namespace nf::frontend
