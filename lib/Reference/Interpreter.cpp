// Named operators are defined here by their formulas, and share no code with nf-decompose.
#include "Arrays.h"
#include "Attention.h"
#include "Random.h"
#include "Recurrence.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numeric>
#include <unistd.h>

namespace nf::reference {
namespace {

template <typename Function>
Array each(const Array &x, Function function) {
  return map([&](double a, double, double) { return function(a); }, {&x});
}

template <typename Function>
Array each(const Array &x, const Array &y, Function function) {
  return map([&](double a, double b, double) { return function(a, b); }, {&x, &y});
}

Array operator+(const Array &x, const Array &y) { return each(x, y, std::plus<>()); }
Array operator-(const Array &x, const Array &y) { return each(x, y, std::minus<>()); }
Array operator*(const Array &x, const Array &y) { return each(x, y, std::multiplies<>()); }
Array operator/(const Array &x, const Array &y) { return each(x, y, std::divides<>()); }
Array sqrt(const Array &x) {
  return each(x, [](double a) { return std::sqrt(a); });
}
Array exp(const Array &x) {
  return each(x, [](double a) { return std::exp(a); });
}
Array log(const Array &x) {
  return each(x, [](double a) { return std::log(a); });
}
Array scalar(double value) { return {{}, {value}}; }

Array iota(Integers shape) {
  Array places = filled(shape, 0);
  std::iota(places.values.begin(), places.values.end(), 0.0);
  return places;
}

Array sum(const Array &x, Integers axes) { return reduce(ReduceKind::Sum, x, axes); }

double countAlong(const Array &x, Integers axes) {
  double count = 1;
  for (int64_t axis : axes)
    count *= static_cast<double>(x.shape[axis]);
  return count;
}

Array mean(const Array &x, Integers axes) { return sum(x, axes) / scalar(countAlong(x, axes)); }

Array spread(const Array &x, Integers axes) {
  const Array deviation = x - mean(x, axes);
  return sum(deviation * deviation, axes);
}

Array variance(const Array &x, Integers axes) {
  return spread(x, axes) / scalar(countAlong(x, axes));
}

Array softmax(const Array &x, Integers axes) {
  const Array weights = exp(x - reduce(ReduceKind::Max, x, axes));
  return weights / sum(weights, axes);
}

Array logSoftmax(const Array &x, Integers axes) {
  const Array shifted = x - reduce(ReduceKind::Max, x, axes);
  return shifted - log(sum(exp(shifted), axes));
}

llvm::SmallVector<int64_t> axesFrom(uint64_t first, const Array &x) {
  return llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(first), std::ssize(x.shape)));
}

Status placed(mlir::Operation *op, const Status &error) {
  auto place = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
  if (!place)
    return error;
  return {error.code(), place.getFilename().str() + ":" + std::to_string(place.getLine()) + ":" +
                            std::to_string(place.getColumn()) + ": error: " + error.message()};
}

Status malformed(mlir::Operation *op, const std::string &fault) {
  return {StatusCode::Internal, op->getName().getStringRef().str() + " " + fault};
}

class Interpreter {
public:
  explicit Interpreter(SymbolValues sizes) : sizes_(std::move(sizes)) {}

  Result<std::vector<Array>> run(mlir::func::FuncOp function, std::span<const Array> arguments) {
    if (arguments.size() != function.getNumArguments())
      return invalidArgument("expected " + std::to_string(function.getNumArguments()) +
                             " arguments, found " + std::to_string(arguments.size()));
    for (auto [parameter, argument] : llvm::zip_equal(function.getArguments(), arguments))
      for (auto [size, found] : llvm::zip(shapeOf(parameter), argument.shape))
        if (std::optional<std::string> name = size.asSymbol())
          sizes_.emplace(*name, found);
    for (RequireOp demand : function.front().getOps<RequireOp>())
      NF_TRY(check(demand));

    std::vector<Shared> inputs;
    for (auto [parameter, argument] : llvm::zip_equal(function.getArguments(), arguments)) {
      NF_ASSIGN(shape, shapeFor(parameter));
      if (shape != argument.shape || countOf(shape) != std::ssize(argument.values))
        return invalidArgument("argument " + std::to_string(parameter.getArgNumber()) +
                               " must have the shape " + str(Shape(shape.begin(), shape.end())));
      inputs.emplace_back(Shared(), &argument); // Borrowed.
    }
    NF_ASSIGN(outputs, run(function.front(), inputs));
    std::vector<Array> results;
    for (const Shared &output : outputs)
      results.push_back(*output);
    return results;
  }

private:
  using Shared = std::shared_ptr<const Array>;

  /// A value is dropped after its last use.
  Result<std::vector<Shared>> run(mlir::Block &block, llvm::ArrayRef<Shared> inputs) {
    for (auto [argument, input] : llvm::zip_equal(block.getArguments(), inputs))
      values_[argument] = input;
    for (mlir::Operation &op : block.without_terminator()) {
      const Result<std::vector<Shared>> results = resultsOf(&op);
      if (!results)
        return llvm::isa<FusedOp, LoopOp>(op) ? results.status() : placed(&op, results.status());
      for (auto [result, value] : llvm::zip_equal(op.getResults(), *results))
        values_[result] = value;
      const auto isLater = [&](mlir::Operation *user) {
        return op.isBeforeInBlock(block.findAncestorOpInBlock(*user));
      };
      for (mlir::Value operand : op.getOperands())
        if (operand.getParentBlock() == &block && llvm::none_of(operand.getUsers(), isLater))
          values_.erase(operand);
    }
    return operandsOf(block.getTerminator());
  }

  static std::vector<Shared> share(std::vector<Array> arrays) {
    std::vector<Shared> shared;
    for (Array &array : arrays)
      shared.push_back(std::make_shared<const Array>(std::move(array)));
    return shared;
  }

  std::vector<Shared> operandsOf(mlir::Operation *op) const {
    std::vector<Shared> operands;
    for (mlir::Value operand : op->getOperands())
      operands.push_back(values_.at(operand));
    return operands;
  }

  Result<std::vector<Shared>> loop(LoopOp op) {
    NF_ASSIGN(length, evaluate(op.getLength()));
    std::vector<Shared> states = operandsOf(op);
    states.resize(op.getStates().size());
    std::vector<Array> outputs;
    for (mlir::Value output : op.getResults().drop_front(states.size())) {
      NF_ASSIGN(shape, shapeFor(output));
      outputs.push_back(filled(shape, 0));
    }
    for (int64_t step = 0; step < length.front(); ++step) {
      std::vector<Shared> inputs = states;
      for (mlir::Value sequence : op.getSequences()) {
        Array element = stepOf(at(sequence), 0, step);
        element.shape.erase(element.shape.begin());
        inputs.push_back(std::make_shared<const Array>(std::move(element)));
      }
      NF_ASSIGN(yielded, run(*op.getBody(), inputs));
      std::copy_n(yielded.begin(), states.size(), states.begin());
      for (auto [all, one] : llvm::zip_equal(outputs, llvm::drop_begin(yielded, states.size())))
        llvm::copy(one->values, all.values.begin() + step * std::ssize(one->values));
    }
    llvm::append_range(states, share(std::move(outputs)));
    return states;
  }

  Result<std::vector<Shared>> resultsOf(mlir::Operation *op) {
    if (llvm::isa<RequireOp, TapeSaveOp, TapeLoadOp>(op))
      return operandsOf(op);
    if (auto demand = llvm::dyn_cast<RequireIndicesOp>(op)) {
      NF_TRY(check(demand));
      return std::vector<Shared>();
    }
    if (auto fused = llvm::dyn_cast<FusedOp>(op))
      return run(*fused.getBody(), operandsOf(op));
    if (llvm::isa<CustomGradientOp>(op))
      return llvm::ArrayRef<Shared>(operandsOf(op)).take_front(op->getNumResults()).vec();
    if (auto norm = llvm::dyn_cast<GroupNormOp>(op))
      return share(groupNorm(norm));
    if (auto norm = llvm::dyn_cast<BatchNormOp>(op))
      return share(batchNorm(norm));
    if (auto norm = llvm::dyn_cast<StreamNormOp>(op))
      return share(streamNorm(norm));
    if (auto steps = llvm::dyn_cast<LoopOp>(op))
      return loop(steps);
    if (!llvm::isa_and_present<NFDialect>(op->getDialect()))
      return malformed(op, "is not in the nf dialect");
    NF_ASSIGN(shape, shapeFor(op->getResult(0)));
    NF_ASSIGN(result, compute(op, shape));
    if (result.shape != shape || countOf(shape) != std::ssize(result.values))
      return malformed(op, "does not give the shape that its type has");
    return std::vector{std::make_shared<const Array>(std::move(result))};
  }

  Result<Array> compute(mlir::Operation *op, const std::vector<int64_t> &shape) const {
    if (const ScalarFunction function = scalarFunctionOf(op))
      return map(function,
                 llvm::map_to_vector(op->getOperands(), [&](mlir::Value v) { return &at(v); }));
    return llvm::TypeSwitch<mlir::Operation *, Result<Array>>(op)
        .Case([&](ConstantOp op) { return scalar(op.getValueAttr().getValueAsDouble()); })
        .Case([&](SizeOp op) { return size(op); })
        .Case([&](IntegerOp op) { return weightedSum(op); })
        .Case([&](RandomMaskOp op) { return randomMask(shape, op.getP(), op.getSeed()); })
        .Case([&](TriangleOp op) { return triangle(op, shape); })
        .Case([&](AttentionOp op) { return attention(op); })
        .Case([&](DropoutOp op) { return dropout(op); })
        .Case([&](ReduceOp op) { return reduced(op); })
        .Case([&](DotOp op) {
          return dot(operand(op.getLhs()), operand(op.getRhs()), shape, op.getAxes());
        })
        .Case([&](BroadcastOp op) { return broadcast(at(op.getInput()), shape); })
        .Case([&](ReshapeOp op) { return Array{shape, at(op.getInput()).values}; })
        .Case([&](TransposeOp op) { return transpose(at(op.getInput()), op.getAxes()); })
        .Case([&](SliceOp op) { return sliced(op, shape); })
        .Case([&](InsertOp op) { return inserted(op); })
        .Case([&](IotaOp) { return iota(shape); })
        .Case([&](GatherOp op) {
          return pick(at(op.getInput()), at(op.getIndices()), shape, op.getAxis());
        })
        .Case([&](ScatterOp op) {
          return scatter(at(op.getInput()), at(op.getIndices()), shape, op.getAxis());
        })
        .Case([&](ScanOp op) { return scanned(op, shape); })
        .Case([&](ConcatOp op) { return joined(op, shape); })
        .Case([&](MeanOp op) { return mean(at(op.getInput()), op.getAxes()); })
        .Case([&](VarOp op) { return variance(at(op.getInput()), op.getAxes()); })
        .Case([&](SoftmaxOp op) { return softmax(at(op.getInput()), op.getAxes()); })
        .Case([&](LogSoftmaxOp op) { return logSoftmax(at(op.getInput()), op.getAxes()); })
        .Case([&](RmsNormOp op) { return rmsNorm(op); })
        .Case([&](TieOp op) { return at(op.getInput()); })
        .Case([&](LayerNormOp op) { return layerNorm(op); })
        .Default([](mlir::Operation *op) { return malformed(op, "has no reference"); });
  }

  /// Rounding to 16 bits is part of what a product means.
  Array operand(mlir::Value value) const {
    const DType type = dtypeOf(typeOf(value).getElementType());
    return each(at(value), [&](double a) { return byteWidth(type) == 2 ? roundTo(type, a) : a; });
  }

  Array rmsNorm(RmsNormOp op) const {
    const Array &x = at(op.getInput());
    Array y = x / sqrt(mean(x * x, axesFrom(op.getAxis(), x)) + at(op.getEps()));
    if (!op.getWeight())
      return y;
    return y * (op.getPlusOne() ? scalar(1) + at(op.getWeight()) : at(op.getWeight()));
  }

  Array reduced(ReduceOp op) const {
    const Array &x = at(op.getInput());
    if (op.getKind() == ReduceKind::Mean)
      return x.values.empty() ? reduce(ReduceKind::Sum, x, op.getAxes()) : mean(x, op.getAxes());
    return op.getKind() == ReduceKind::Spread ? spread(x, op.getAxes())
                                              : reduce(op.getKind(), x, op.getAxes());
  }

  template <typename Op>
  Array affine(Op op, Array y) const {
    if (op.getGamma())
      y = y * at(op.getGamma());
    return op.getBeta() ? y + at(op.getBeta()) : y;
  }

  Array layerNorm(LayerNormOp op) const {
    const Array &x = at(op.getInput());
    const llvm::SmallVector<int64_t> axes = axesFrom(op.getAxis(), x);
    return affine(op, (x - mean(x, axes)) / sqrt(variance(x, axes) + at(op.getEps())));
  }

  std::vector<Array> groupNorm(GroupNormOp op) const {
    const Array &x = at(op.getInput());
    const int64_t samples = x.shape[0], groups = static_cast<int64_t>(op.getGroups());
    const Array rows{{samples, groups, countOf(Integers(x.shape).drop_front()) / groups}, x.values};
    const Array centre = mean(rows, 2),
                rstd = scalar(1) / sqrt(variance(rows, 2) + at(op.getEps()));
    return {affine(op, {x.shape, ((rows - centre) * rstd).values}),
            {{samples, groups}, centre.values},
            {{samples, groups}, rstd.values}};
  }

  std::vector<Array> batchNorm(BatchNormOp op) const {
    const Array &x = at(op.getInput()), &momentum = at(op.getMomentum());
    const Array &oldMean = at(op.getRunningMean()), &oldVariance = at(op.getRunningVar());
    llvm::SmallVector<int64_t> axes = axesFrom(0, x);
    llvm::erase(axes, 1);
    const double count = countAlong(x, axes);
    if (!op.getTraining() || count == 0)
      return {affine(op, (x - oldMean) / sqrt(oldVariance + at(op.getEps()))), oldMean,
              oldVariance};
    const auto moved = [&](const Array &old, const Array &seen) {
      return (scalar(1) - momentum) * old + momentum * seen;
    };
    return {affine(op, (x - mean(x, axes)) / sqrt(variance(x, axes) + at(op.getEps()))),
            moved(oldMean, mean(x, axes)), moved(oldVariance, spread(x, axes) / scalar(count - 1))};
  }

  std::vector<Array> streamNorm(StreamNormOp op) const {
    return reference::streamNorm(
        at(op.getInput()), {at(op.getRunningMean()), at(op.getRunningVar()), at(op.getSeen())},
        op.getGamma() ? at(op.getGamma()) : scalar(1), op.getBeta() ? at(op.getBeta()) : scalar(0),
        at(op.getWindow()).values.front(), op.getFrozen());
  }

  Result<Array> scanned(ScanOp op, Integers shape) const {
    NF_ASSIGN(length, evaluate(op.getLength()));
    return scan(op, llvm::map_to_vector(op.getOperands(), [&](mlir::Value v) { return &at(v); }),
                shape, length.front());
  }

  Result<Array> size(SizeOp op) const {
    NF_ASSIGN(numbers, evaluate(op.getValue()));
    return scalar(static_cast<double>(numbers.front()));
  }

  Result<Array> weightedSum(IntegerOp op) const {
    NF_ASSIGN(sizes, evaluate(op.getSizes()));
    std::vector<uint64_t> terms;
    for (mlir::Value input : op.getInputs())
      terms.push_back(at(input).integer);
    llvm::append_range(terms, sizes);
    Array sum = scalar(0);
    for (auto [term, factor] : llvm::zip_equal(terms, op.getFactors()))
      sum.integer += term * static_cast<uint64_t>(factor);
    sum.values.front() = static_cast<double>(static_cast<int64_t>(sum.integer));
    return sum;
  }

  Array randomMask(Integers shape, mlir::Value p, mlir::Value seed) const {
    Array mask = filled(shape, 0);
    for (auto [index, element] : llvm::enumerate(mask.values))
      element = isKept(at(p).values.front(), at(seed).integer, index) ? 1 : 0;
    return mask;
  }

  Array dropout(DropoutOp op) const {
    const Array &x = at(op.getInput());
    const double p = at(op.getP()).values.front();
    const double scale = p == 1 ? 0 : p >= 0 && p < 1 ? 1 / (1 - p) : std::nan("");
    return x * (randomMask(x.shape, op.getP(), op.getSeed()) * scalar(scale));
  }

  Result<Array> triangle(TriangleOp op, Integers shape) const {
    NF_ASSIGN(diagonal, evaluate(op.getDiagonal()));
    return reference::triangle(shape[0], shape[1], diagonal.front());
  }

  Array attention(AttentionOp op) const {
    const Array *mask = op.getMask() ? &at(op.getMask()) : nullptr;
    return reference::attention(operand(op.getQ()), operand(op.getK()), operand(op.getV()),
                                {at(op.getScale()).values.front(), mask,
                                 mask && typeOf(op.getMask()).isMask(), op.getCausal()});
  }

  static Result<Array> inBounds(mlir::Operation *op, std::optional<Array> result) {
    if (!result)
      return malformed(op, "reaches outside its tensor");
    return *std::move(result);
  }

  Result<Array> sliced(SliceOp op, Integers shape) const {
    NF_ASSIGN(starts, evaluate(op.getStarts()));
    return inBounds(op, slice(at(op.getInput()), shape, starts, op.getSteps()));
  }

  Result<Array> inserted(InsertOp op) const {
    NF_ASSIGN(starts, evaluate(op.getStarts()));
    return inBounds(op, insert(at(op.getInput()), at(op.getBase()), starts));
  }

  Result<Array> joined(ConcatOp op, Integers shape) const {
    Array whole = filled(shape, 0);
    std::vector<int64_t> starts(shape.size());
    for (mlir::Value input : op.getInputs()) {
      NF_ASSIGN(fuller, inBounds(op, insert(at(input), std::move(whole), starts)));
      whole = std::move(fuller);
      starts[op.getAxis()] += at(input).shape[op.getAxis()];
    }
    return whole;
  }

  Status check(RequireOp demand) const {
    const std::optional<int64_t> value = demand.getValue().evaluate(sizes_);
    if (value && (demand.getAtLeast() ? *value >= 0 : *value == 0))
      return {};
    std::string message = demand.getMessage().str();
    for (const Size &size : demand.getValues())
      if (const size_t at = message.find("{}"); at != std::string::npos)
        message.replace(at, 2, size.substitute(sizes_).str());
    return placed(demand, invalidArgument(message));
  }

  Status check(RequireIndicesOp demand) const {
    NF_ASSIGN(range, evaluate({demand.getLeast(), demand.getLimit()}));
    for (double value : at(demand.getIndices()).values) {
      const auto index = static_cast<int64_t>(std::clamp(value, -0x1p62, 0x1p62));
      if ((index < range[0] || index >= range[1]) &&
          demand.getIgnored() != static_cast<uint64_t>(index))
        return invalidArgument("the index " + std::to_string(index) +
                               " is out of range for a length of " + std::to_string(range[1]));
    }
    return {};
  }

  const Array &at(mlir::Value value) const { return *values_.at(value); }

  Result<std::vector<int64_t>> evaluate(llvm::ArrayRef<Size> sizes) const {
    std::vector<int64_t> numbers;
    for (const Size &size : sizes) {
      const std::optional<int64_t> number = size.evaluate(sizes_);
      if (!number)
        return invalidArgument("the size " + size.str() + " has no value, or overflows");
      numbers.push_back(*number);
    }
    return numbers;
  }

  /// A tensor that cannot fit in memory is refused before it is tried.
  Result<std::vector<int64_t>> shapeFor(mlir::Value value) const {
    NF_ASSIGN(shape, evaluate(shapeOf(value)));
    const Shape sizes(shape.begin(), shape.end());
    if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
      return invalidArgument("the shape " + str(sizes) + " has a negative size");
    static const int64_t capacity = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / 8);
    if (product(sizes).constant().value_or(INT64_MAX) > capacity)
      return Status(StatusCode::OutOfMemory,
                    "a tensor " + str(sizes) + " of f64 does not fit in this machine's memory");
    return shape;
  }

  SymbolValues sizes_;
  llvm::DenseMap<mlir::Value, Shared> values_;
};

} // namespace
} // namespace nf::reference

nf::Result<std::vector<nf::ReferenceTensor>>
nf::interpret(mlir::Operation *function, std::span<const ReferenceTensor> arguments,
              const SymbolValues &sizes) {
  auto formula = llvm::dyn_cast<mlir::func::FuncOp>(function);
  if (!formula || formula.isExternal())
    return Status(StatusCode::Internal, "the interpreter needs a func.func with a body");
  return reference::Interpreter(sizes).run(formula, arguments);
}
