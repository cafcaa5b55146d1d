#include "ProductHarness.h"

#include "../../Simulator/Gpu.h"

#include "normfuse/Target/PTX/PTXBackend.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <numeric>
#include <random>

using namespace mlir;

namespace nf::test {
namespace {

constexpr int kMultiprocessors = 2;
constexpr int64_t kWordBits = 32;

/// The function's arguments. Each operand has the first five.
enum Buffer : uint8_t { Values, Second, Keep, Weight, Totals, OperandBuffers };
enum : uint8_t { Bias = 2 * OperandBuffers, Output, Signs, Buffers };

/// The positions of a nest's axes: batch, row, outer depth, inner depth.
struct Strided {
  Size offset, count;
  std::vector<Size> strides;

  std::string str() const {
    auto quoted = [](const Size &size) { return "\"" + size.str() + "\""; };
    return "at " + quoted(offset) + " by [" + llvm::join(llvm::map_range(strides, quoted), ", ") +
           "]";
  }
};

class Problem {
public:
  explicit Problem(const ProductCase &product)
      : case_(product), m_(Size::symbol("M")),
        n_(product.areSizesOpen ? Size::symbol("N") : product.n),
        k_(product.areSizesOpen ? Size::symbol("K") : product.k) {}

  SymbolValues symbols() const {
    return {{"M", case_.m},
            {"N", case_.n},
            {"K", case_.k},
            {kMultiprocessorsSymbol, kMultiprocessors},
            {kSharedBytesSymbol, card().sharedBytesPerBlock}};
  }
  sim::Card card() const {
    return case_.target == Target::SM90A ? sim::Card::sm90(kMultiprocessors)
                                         : sim::Card::sm80(kMultiprocessors);
  }
  int64_t valueOf(const Size &size) const { return size.evaluate(symbols()).value(); }

  const ProductOperand &operand(int side) const { return side == 0 ? case_.left : case_.right; }
  const Size &rows(int side) const { return side == 0 ? m_ : n_; }
  DType sumType() const { return case_.dtype == DType::F64 ? DType::F64 : DType::F32; }
  Size signPitch() const { return ceilDiv(n_, kWordBits) * kWordBits; }

  /// Nothing for a buffer of bits.
  std::optional<DType> typeOf(int buffer) const {
    if (buffer >= Bias)
      return buffer == Signs ? std::nullopt : std::optional(case_.dtype);
    if (buffer % OperandBuffers == Keep)
      return std::nullopt;
    bool isCast = operand(buffer / OperandBuffers).prologue == Prologue::Cast;
    return buffer % OperandBuffers == Totals ? sumType() : isCast ? DType::F32 : case_.dtype;
  }

  Strided placesOf(int side) const {
    const ProductOperand &own = operand(side);
    Size lines = own.isTransposed ? k_ : rows(side);
    Size pitch = (own.isTransposed ? rows(side) : k_) + own.padding, plane = lines * pitch;
    Size line = own.isReversed ? -pitch : pitch, batch = plane * case_.outerDepth;
    return {own.offset + (own.isReversed ? plane - pitch : 0),
            own.offset + batch * (own.isShared ? 1 : case_.batches) - min(own.padding, 0),
            {own.isShared || case_.batches == 1 ? 0 : batch, own.isTransposed ? 1 : line,
             case_.outerDepth == 1 ? 0 : plane, own.isTransposed ? line : 1}};
  }
  Strided totalsOf(int side) const {
    bool isShared = operand(side).isShared;
    return {0, rows(side) * (isShared ? 1 : case_.batches), {isShared ? 0 : rows(side), 1, 0, 0}};
  }

  std::string text() const {
    std::string text = "func.func @f(";
    for (int buffer = 0; buffer < Buffers; ++buffer)
      text += llvm::formatv("{0}%b{1}: {2} {{kernel.address = #nf.size<0>}",
                            buffer == 0 ? "" : ", ", buffer, bufferType(buffer));
    return text + ") {\n kernel.launch \"f\" {\n kernel.product {\n" + operandText(0) +
           operandText(1) + epilogueText() + "}\n}\n return\n}";
  }

private:
  std::string bufferType(int buffer) const {
    return "!kernel.buffer<" + std::string(typeOf(buffer) ? nameOf(*typeOf(buffer)) : "i1") + ">";
  }
  static std::string convert(StringRef name, StringRef value, DType from, DType to) {
    if (from == to)
      return llvm::formatv("{0} = arith.bitcast {1} : {2} to {2}\n", name, value, nameOf(to));
    return llvm::formatv("{0} = arith.{1} {2} : {3} to {4}\n", name,
                         byteWidth(from) < byteWidth(to) ? "extf" : "truncf", value, nameOf(from),
                         nameOf(to));
  }
  std::string load(StringRef name, int buffer, const Strided &places) const {
    return llvm::formatv("{0} = kernel.load %b{1} {2} : {3}\n", name, buffer, places.str(),
                         bufferType(buffer));
  }
  /// As a number of the sums' type.
  std::string loadWide(const std::string &name, int buffer, const Strided &places) const {
    return load(name + "_", buffer, places) + convert(name, name + "_", *typeOf(buffer), sumType());
  }
  std::string store(StringRef name, int buffer, const Strided &places) const {
    return llvm::formatv("kernel.store {0}, %b{1} {2} : {3}\n", name, buffer, places.str(),
                         bufferType(buffer));
  }
  std::string wide(const std::string &op) const {
    return op + " : " + std::string(nameOf(sumType())) + "\n";
  }

  std::string operandText(int side) const {
    int first = side * OperandBuffers;
    Strided places = placesOf(side), totals = totalsOf(side);
    std::string text = llvm::formatv("kernel.nest rows [{0}, \"{1}\"] columns [{2}, \"{3}\"] {{\n",
                                     case_.batches, rows(side).str(), case_.outerDepth, k_.str());
    Prologue prologue = operand(side).prologue;
    text += prologue == Prologue::None ? load("%fed", first + Values, places)
                                       : loadWide("%x", first + Values, places);
    if (prologue == Prologue::Masked)
      text += load("%bit", first + Keep, places) + wide("%zero = arith.constant 0.0") +
              wide("%y = arith.select %bit, %x, %zero");
    std::string kept = prologue == Prologue::Cast || prologue == Prologue::Summed ? "%x" : "%y";
    if (prologue == Prologue::Masked || prologue == Prologue::Summed)
      text += wide("%sum = kernel.reduce sum " + kept) + load("%old", first + Totals, totals) +
              wide("%new = arith.addf %old, %sum") + store("%new", first + Totals, totals);
    if (prologue == Prologue::Centred)
      text += wide("%top = kernel.reduce max %x") + store("%top", first + Totals, totals) +
              loadWide("%g", first + Weight, {0, 0, {0, 0, 0, 1}}) +
              wide("%less = arith.subf %x, %top") + wide("%y = arith.mulf %less, %g");
    if (prologue != Prologue::None)
      text += convert("%fed", kept, sumType(), case_.dtype);
    text += llvm::formatv("kernel.feed %fed : {0}\n", nameOf(case_.dtype));
    if (side == 1 && case_.isGated) {
      text += load("%other", first + Second, places);
      bool isCast = prologue == Prologue::Cast;
      text += isCast ? convert("%cast", "%other", DType::F32, case_.dtype) : "";
      text += llvm::formatv("kernel.feed {0} : {1}\n", isCast ? "%cast" : "%other",
                            nameOf(case_.dtype));
    }
    return text + "}\n";
  }

  std::string epilogueText() const {
    Strided output{0, 0, {m_ * n_, n_, 1}}, signs{0, 0, {m_ * signPitch(), signPitch(), 1}};
    std::string text =
        llvm::formatv("kernel.nest rows [{0}, M] columns [\"{1}\"] {{\n", case_.batches, n_.str());
    text += case_.isGated ? wide("%first = kernel.sum 0") + wide("%second = kernel.sum 1") +
                                wide("%twice = arith.addf %second, %second") +
                                wide("%p = arith.subf %first, %twice")
                          : wide("%p = kernel.sum 0");
    return text + loadWide("%bias", Bias, {0, 0, {0, 0, 1}}) + loadWide("%old", Output, output) +
           wide("%sign = arith.cmpf ogt, %p, %bias") + store("%sign", Signs, signs) +
           wide("%more = arith.addf %p, %bias") + wide("%new = arith.addf %more, %old") +
           convert("%out", "%new", sumType(), case_.dtype) + store("%out", Output, output) + "}\n";
  }

  const ProductCase &case_;
  Size m_, n_, k_;
};

/// A buffer's elements; those of a buffer of bits are 0 and 1.
using Numbers = std::vector<double>;

std::vector<Numbers> inputsOf(const ProductCase &product, const Problem &problem) {
  std::minstd_rand random(1);
  std::vector<Numbers> buffers(Buffers);
  auto fill = [&](int buffer, const Size &count) {
    buffers[buffer].resize(problem.valueOf(count));
    for (double &value : buffers[buffer])
      value =
          problem.typeOf(buffer) ? static_cast<double>(random() % 7) - 3 : random() / 8 % 2 != 0;
  };
  for (int side : {0, 1}) {
    for (int buffer : {Values, Second, Keep})
      fill(side * OperandBuffers + buffer, problem.placesOf(side).count);
    fill(side * OperandBuffers + Weight, product.k);
    fill(side * OperandBuffers + Totals, problem.totalsOf(side).count);
  }
  fill(Bias, product.n);
  fill(Output, product.batches * product.m * product.n);
  fill(Signs, product.batches * product.m * problem.signPitch());
  return buffers;
}

/// The rows that an operand feeds in one batch. With two feeds, the first less twice the second.
std::vector<Numbers> feedRows(const ProductCase &product, const Problem &problem, int side,
                              int64_t batch, std::vector<Numbers> &buffers) {
  const ProductOperand &operand = problem.operand(side);
  Numbers *own = &buffers[static_cast<size_t>(side) * OperandBuffers];
  Strided places = problem.placesOf(side);
  auto strides =
      llvm::map_to_vector(places.strides, [&](const Size &s) { return problem.valueOf(s); });
  int64_t start = problem.valueOf(places.offset) + batch * strides[0];
  std::vector<Numbers> rows(problem.valueOf(problem.rows(side)));
  for (auto [index, fed] : llvm::enumerate(rows)) {
    auto row = static_cast<int64_t>(index);
    std::vector<int64_t> positions;
    for (int64_t outer = 0; outer < product.outerDepth; ++outer)
      for (int64_t inner = 0; inner < product.k; ++inner)
        positions.push_back(start + row * strides[1] + outer * strides[2] + inner * strides[3]);
    double top = -INFINITY, sum = 0;
    for (int64_t at : positions)
      top = std::max(top, own[Values][at]);
    for (int64_t at : positions) {
      double value = own[Values][at];
      if (operand.prologue == Prologue::Masked)
        sum += value *= own[Keep][at];
      if (operand.prologue == Prologue::Summed)
        sum += value;
      if (operand.prologue == Prologue::Centred)
        value = (value - top) * own[Weight][fed.size() % product.k];
      fed.push_back(value - (side == 1 && product.isGated ? 2 * own[Second][at] : 0));
    }
    if (operand.isShared && batch > 0)
      continue;
    double &total = own[Totals][batch * std::ssize(rows) + row];
    total = operand.prologue == Prologue::Centred ? top : total + sum;
  }
  return rows;
}

std::vector<Numbers> outputsOf(const ProductCase &product, const Problem &problem,
                               std::vector<Numbers> buffers) {
  int64_t pitch = problem.valueOf(problem.signPitch());
  std::ranges::fill(buffers[Signs], 0);
  for (int64_t batch = 0; batch < product.batches; ++batch) {
    std::vector<Numbers> left = feedRows(product, problem, 0, batch, buffers);
    std::vector<Numbers> right = feedRows(product, problem, 1, batch, buffers);
    for (int64_t row = 0; row < product.m; ++row) {
      for (int64_t column = 0; column < product.n; ++column) {
        double sum =
            std::inner_product(left[row].begin(), left[row].end(), right[column].begin(), 0.);
        int64_t line = batch * product.m + row;
        buffers[Signs][line * pitch + column] = sum > buffers[Bias][column];
        double &output = buffers[Output][line * product.n + column];
        output = roundTo(product.dtype, output + sum + buffers[Bias][column]);
      }
    }
  }
  return buffers;
}

std::vector<uint8_t> encode(const Numbers &numbers, std::optional<DType> type) {
  std::vector<uint8_t> bytes(type ? numbers.size() * byteWidth(*type)
                                  : llvm::alignTo(numbers.size(), kWordBits) / 8);
  for (auto [index, number] : llvm::enumerate(numbers)) {
    if (type)
      storeElement(*type, &bytes[index * byteWidth(*type)], number);
    else
      bytes[index / 8] |= static_cast<int>(number) << index % 8;
  }
  return bytes;
}

/// The buffers of a program on a card.
class Loaded {
public:
  Loaded(const Problem &problem, const Program &program, const std::vector<Numbers> &inputs)
      : gpu({.card = problem.card(), .seed = 1}), problem_(problem) {
    gpu.check(gpu.load(program.code));
    for (auto [buffer, numbers] : llvm::enumerate(inputs))
      operands.push_back(
          numbers.empty() ? 0
                          : gpu.upload(encode(numbers, problem.typeOf(static_cast<int>(buffer)))));
    for (const Size &bytes : program.temporaries)
      temporaries_.push_back(gpu.allocate(std::max<int64_t>(problem.valueOf(bytes), 1)));
  }

  void run(const Launch &launch) {
    auto blocks = static_cast<unsigned>(problem_.valueOf(launch.tasks));
    if (blocks == 0)
      return;
    std::vector<cuda::EncodedTensorMap> maps;
    for (const TensorMap &map : launch.tensorMaps)
      maps.push_back(encodeMap(map));
    std::vector<uint64_t> words(launch.arguments.size());
    std::vector<void *> pointers;
    for (auto [argument, word] : llvm::zip(launch.arguments, words)) {
      bool isMap = argument.kind == KernelArgument::Kind::TensorMap;
      word = isMap ? 0 : wordOf(argument);
      pointers.push_back(isMap ? static_cast<void *>(&maps[argument.index]) : &word);
    }
    gpu.allowSharedBytes(launch.kernel, launch.sharedBytes);
    gpu.check(gpu.launchPacked(launch.kernel,
                               {{blocks},
                                {static_cast<unsigned>(problem_.valueOf(launch.threads))},
                                static_cast<unsigned>(launch.sharedBytes),
                                static_cast<unsigned>(launch.cluster > 1 ? launch.cluster : 0)},
                               pointers.data()));
  }

  sim::test::Gpu gpu;
  std::vector<cuda::DevicePointer> operands;

private:
  uint64_t wordOf(const KernelArgument &argument) const {
    if (argument.kind == KernelArgument::Kind::Integer)
      return problem_.valueOf(argument.value);
    return (argument.kind == KernelArgument::Kind::Operand ? operands
                                                           : temporaries_)[argument.index];
  }

  cuda::EncodedTensorMap encodeMap(const TensorMap &map) const {
    sim::test::Tiling tiling{.type = cuda::TensorMapType::BF16,
                             .box = {map.box.begin(), map.box.end()},
                             .swizzle = cuda::TensorMapSwizzle::Bytes128};
    for (const Size &size : map.sizes)
      tiling.sizes.push_back(problem_.valueOf(size));
    for (const Size &stride : map.byteStrides)
      tiling.byteStrides.push_back(problem_.valueOf(stride));
    cuda::EncodedTensorMap encoded{};
    if (!llvm::is_contained(tiling.sizes, 0U))
      gpu.check(gpu.encode(encoded, wordOf(map.base) + problem_.valueOf(map.byteOffset), tiling));
    return encoded;
  }

  const Problem &problem_;
  std::vector<cuda::DevicePointer> temporaries_;
};

} // namespace

std::string ProductCase::str() const {
  auto describe = [](const ProductOperand &operand) -> std::string {
    return llvm::formatv("{{{0}, Prologue({1}), {2}, {3}, {4}, {5}}", operand.isTransposed,
                         static_cast<int>(operand.prologue), operand.offset, operand.padding,
                         operand.isReversed, operand.isShared);
  };
  std::string text =
      llvm::formatv("{0} x {1}x{2}x({3}x{4}){5} {6}{7}{8} {9} {10} {11}", batches, m, n, outerDepth,
                    k, areSizesOpen ? "?" : "", nameOf(dtype),
                    precision == Precision::TF32 ? " tf32" : "", isGated ? " gated" : "",
                    target == Target::SM80 ? "sm_80" : "sm_90a", describe(left), describe(right));
  for (const auto &[name, value] : schedule)
    text += llvm::formatv(" {0}={1}", name, value);
  return text;
}

Result<Program> compileProduct(const ProductCase &product) {
  DialectRegistry registry;
  registry.insert<arith::ArithDialect, func::FuncDialect, kernel::KernelDialect>();
  ptxBackend().registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);

  Problem problem(product);
  ScheduleContext schedule{
      {.target = product.target, .schedule = product.schedule, .precision = product.precision},
      SizeFacts({}, problem.symbols())};
  PassManager passes(&context);
  ptxBackend().addSchedule(passes, schedule);
  ptxBackend().addLowering(passes, schedule);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(problem.text(), &context);
  if (!module || failed(passes.run(*module)))
    return Status(StatusCode::Internal, "the product did not compile");
  NF_TRY(ptxBackend().generateCode(*module, schedule, nullptr));
  schedule.program.target = product.target;
  return std::move(schedule.program);
}

std::vector<sim::LaunchCounts> expectRight(const ProductCase &product, const Program &program,
                                           bool fallsBack) {
  Problem problem(product);
  std::vector<Numbers> inputs = inputsOf(product, problem);
  Loaded loaded(problem, program, inputs);
  loaded.gpu.simulator().beginCounting();
  for (const Launch &launch : program.launches)
    loaded.run(fallsBack && !launch.fallback.empty() ? launch.fallback.front() : launch);

  std::vector<Numbers> outputs = outputsOf(product, problem, inputs);
  for (int buffer : {int{Totals}, OperandBuffers + Totals, int{Output}, int{Signs}}) {
    std::vector<uint8_t> wanted = encode(outputs[buffer], problem.typeOf(buffer));
    if (wanted.empty())
      continue;
    std::vector<uint8_t> got = loaded.gpu.download<uint8_t>(loaded.operands[buffer], wanted.size());
    EXPECT_EQ(std::ranges::mismatch(got, wanted).in1 - got.begin(), std::ssize(got))
        << "the first wrong byte of buffer " << buffer;
  }
  return loaded.gpu.simulator().endCounting();
}

} // namespace nf::test
