// LLVM has intrinsics for the warp's instructions. Those of sm_90a are inline PTX.
#include "Instructions.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

static Type structOf(Type element, size_t count) {
  return LLVM::LLVMStructType::getLiteral(element.getContext(), SmallVector<Type>(count, element));
}

static Values fieldsOf(KernelBuilder &b, Value record) {
  Values fields;
  size_t count = cast<LLVM::LLVMStructType>(record.getType()).getBody().size();
  for (int64_t field = 0; field < static_cast<int64_t>(count); ++field)
    fields.push_back(LLVM::ExtractValueOp::create(b, record, field));
  return fields;
}

static Value callIntrinsic(KernelBuilder &b, Type type, const Twine &name, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr("llvm.nvvm." + name), operands)
      .getResult(0);
}

static std::string constraintOf(Value value) {
  Type type = value.getType();
  return type.isF32() ? "f" : type.isInteger(32) ? "r" : "l";
}

static Value emitAssembly(KernelBuilder &b, Type result, const std::string &text,
                          SmallVector<std::string> constraints, ValueRange operands) {
  constraints.push_back("~{memory}");
  return LLVM::InlineAsmOp::create(b, result, operands, text, llvm::join(constraints, ","),
                                   /*has_side_effects=*/true, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

static void execute(KernelBuilder &b, const std::string &text, ValueRange operands = {}) {
  emitAssembly(b, Type(), text, llvm::map_to_vector(operands, constraintOf), operands);
}

/// In `text` the sums are numbered first, and `operands` from twice their count on.
static Values updateSums(KernelBuilder &b, const std::string &text, ValueRange sums,
                         ValueRange operands = {}) {
  SmallVector<std::string> constraints(sums.size(), "=f");
  for (size_t sum = 0; sum < sums.size(); ++sum)
    constraints.push_back(std::to_string(sum));
  llvm::append_range(constraints, llvm::map_range(operands, constraintOf));
  Values all(sums);
  llvm::append_range(all, operands);
  return fieldsOf(b,
                  emitAssembly(b, structOf(b.getF32Type(), sums.size()), text, constraints, all));
}

/// "$first, $second, ...".
static std::string placeholders(size_t first, size_t count) {
  return llvm::join(llvm::map_range(llvm::seq(first, first + count),
                                    [](size_t number) { return "$" + std::to_string(number); }),
                    ", ");
}

static Int sharedAddressOf(KernelBuilder &b, Value pointer) {
  return {b, LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer)};
}

Values loadMatrices(KernelBuilder &b, Value line, bool transposes) {
  return fieldsOf(b, callIntrinsic(b, structOf(b.getI32Type(), 4),
                                   Twine("ldmatrix.sync.aligned.m8n8.x4") +
                                       (transposes ? ".trans.b16" : ".b16"),
                                   line));
}

Value roundToTF32(KernelBuilder &b, Value bits) {
  Value number = LLVM::BitcastOp::create(b, b.getF32Type(), bits);
  return callIntrinsic(b, b.getI32Type(), "f2tf32.rna", number);
}

Value powerOfTwo(KernelBuilder &b, Value exponent) {
  return callIntrinsic(b, b.getF32Type(), "ex2.approx.ftz.f32", exponent);
}

Int permuteBytes(KernelBuilder &b, Int word, int selector) {
  return {b, callIntrinsic(b, b.getI32Type(), "prmt",
                           {word.value(), word.value(), word.like(selector).value()})};
}

Values multiplyFragments(KernelBuilder &b, Type element, ValueRange left, ValueRange right,
                         ValueRange sums) {
  Values operands(left);
  llvm::append_range(operands, right);
  if (element.isF16())
    for (Value &pair : operands)
      pair = LLVM::BitcastOp::create(b, VectorType::get(2, element), pair);
  llvm::append_range(operands, sums);
  StringRef name = element.isF32()   ? "mma.m16n8k8.row.col.tf32"
                   : element.isF16() ? "mma.m16n8k16.row.col.f32.f32"
                                     : "mma.m16n8k16.row.col.bf16";
  return fieldsOf(b, callIntrinsic(b, structOf(b.getF32Type(), 4), name, operands));
}

/// A descriptor counts in units of 16 bytes.
static constexpr int kDescriptorUnit = 16;

SharedMatrix SharedMatrix::at(KernelBuilder &b, Value start, bool isTransposed, int panelBytes) {
  constexpr int kAddressBits = 0x3ffff, kLeadingOffsetField = 16;
  int64_t leadingOffset = isTransposed ? panelBytes / kDescriptorUnit : 1;
  Int address = (sharedAddressOf(b, start) & kAddressBits) / kDescriptorUnit;
  return {address + (leadingOffset << kLeadingOffsetField), isTransposed};
}

SharedMatrix SharedMatrix::advanced(int bytes) const {
  return {descriptor + bytes / kDescriptorUnit, isTransposed};
}

static Value wholeDescriptorOf(KernelBuilder &b, SharedMatrix matrix) {
  // The upper word has the distance between groups of eight lines, and the kind of swizzle.
  constexpr int kUpperWord = (kSwizzleBytes / kDescriptorUnit) | (1 << 30);
  Value words = b.join({matrix.descriptor.value(), matrix.descriptor.like(kUpperWord).value()});
  return LLVM::BitcastOp::create(b, b.getI64Type(), words);
}

/// A `wgmma` up to its factors.
static std::string multiplicationOf(Type element, size_t sums) {
  return llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}", 2 * sums,
                       element.isF16() ? "f16" : "bf16", "{" + placeholders(0, sums) + "}");
}

Values startMultiplying(KernelBuilder &b, Type element, SharedMatrix left, SharedMatrix right,
                        ValueRange sums) {
  std::string text = llvm::formatv(
      "{0}, {1}, 1, 1, 1, {2}, {3};", multiplicationOf(element, sums.size()),
      placeholders(2 * sums.size(), 2), int{left.isTransposed}, int{right.isTransposed});
  return updateSums(b, text, sums, {wholeDescriptorOf(b, left), wholeDescriptorOf(b, right)});
}

Values startMultiplying(KernelBuilder &b, Type element, ValueRange left, SharedMatrix right,
                        ValueRange sums) {
  size_t first = 2 * sums.size();
  std::string text =
      llvm::formatv("{0}, {1}, {2}, 1, 1, 1, {3};", multiplicationOf(element, sums.size()),
                    "{" + placeholders(first, left.size()) + "}",
                    placeholders(first + left.size(), 1), int{right.isTransposed});
  Values operands(left);
  operands.push_back(wholeDescriptorOf(b, right));
  return updateSums(b, text, sums, operands);
}

Values startProduct(KernelBuilder &b, Type element, SharedMatrix left, SharedMatrix right,
                    int columns) {
  size_t sums = columns / 2;
  std::string text =
      llvm::formatv("{0}, {1}, 0, 1, 1, {2}, {3};", multiplicationOf(element, sums),
                    placeholders(sums, 2), int{left.isTransposed}, int{right.isTransposed});
  SmallVector<std::string> constraints(sums, "=f");
  constraints.append(2, "l");
  return fieldsOf(b, emitAssembly(b, structOf(b.getF32Type(), sums), text, constraints,
                                  {wholeDescriptorOf(b, left), wholeDescriptorOf(b, right)}));
}

void fenceRegisters(KernelBuilder &b, Values &sums, Values &words) {
  for (Value word : words)
    sums.push_back(LLVM::BitcastOp::create(b, b.getF32Type(), word));
  sums = updateSums(b, "wgmma.fence.sync.aligned;", sums);
  for (Value &word : llvm::reverse(words))
    word = LLVM::BitcastOp::create(b, b.getI32Type(), sums.pop_back_val());
}

void fenceSums(KernelBuilder &b) { execute(b, "wgmma.fence.sync.aligned;"); }

void commitMultiplications(KernelBuilder &b) { execute(b, "wgmma.commit_group.sync.aligned;"); }

Values awaitMultiplications(KernelBuilder &b, int groupsLeft, ValueRange sums) {
  return updateSums(b, llvm::formatv("wgmma.wait_group.sync.aligned {0};", groupsLeft), sums);
}

void publishToTensorCores(KernelBuilder &b) { execute(b, "fence.proxy.async.shared::cta;"); }

void setRegisters(KernelBuilder &b, int count, bool isMore) {
  execute(b, llvm::formatv("setmaxnreg.{0}.sync.aligned.u32 {1};", isMore ? "inc" : "dec", count));
}

Signal::Signal(KernelBuilder &b, Value memory)
    : b_(b), address_(sharedAddressOf(b, memory).value()) {}

void Signal::open(int arrivals) const {
  execute(b_, llvm::formatv("mbarrier.init.shared::cta.b64 [$0], {0};", arrivals), address_);
}

void Signal::arrive() const { execute(b_, "mbarrier.arrive.shared::cta.b64 _, [$0];", address_); }

void Signal::arriveAt(Int rank) const {
  Value remote = emitAssembly(b_, b_.getI32Type(), "mapa.shared::cluster.u32 $0, $1, $2;",
                              {"=r", "r", "r"}, {address_, rank.value()});
  execute(b_, "mbarrier.arrive.shared::cluster.b64 _, [$0];", remote);
}

void Signal::arriveExpecting(int bytes) const {
  execute(b_, llvm::formatv("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {0};", bytes),
          address_);
}

void Signal::arriveAfterCopies() const {
  execute(b_, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", address_);
}

void Signal::await(Int parity) const {
  b_.repeatUntil([&] {
    return emitAssembly(b_, b_.getI1Type(),
                        "mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2;", {"=b", "r", "r"},
                        {address_, parity.value()});
  });
}

void Signal::copyBox(Value shared, Value tensorMap, ArrayRef<Int> corner, int blocks) const {
  Values operands{sharedAddressOf(b_, shared).value(), tensorMap, address_};
  for (Int index : corner)
    operands.push_back(index.narrow().value());
  std::string text = llvm::formatv(
      "cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes{1} "
      "[$0], [$1, {2}], [$2]{3};",
      corner.size(), blocks > 1 ? ".multicast::cluster" : "",
      "{" + placeholders(3, corner.size()) + "}",
      blocks > 1 ? ", " + std::to_string((1 << blocks) - 1) : "");
  execute(b_, text, operands);
}

void meetWarp(KernelBuilder &b) { execute(b, "bar.warp.sync 0xffffffff;"); }

void meetSome(KernelBuilder &b, int number, int threads) {
  execute(b, llvm::formatv("bar.sync {0}, {1};", number, threads));
}

void meetCluster(KernelBuilder &b) {
  execute(b, "barrier.cluster.arrive;");
  execute(b, "barrier.cluster.wait;");
}

void publishOpenedSignals(KernelBuilder &b) { execute(b, "fence.mbarrier_init.release.cluster;"); }

} // namespace nf::ptx
