#include "Scope.h"

#include "Tally.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace nf::ptx {

Scope::Scope(KernelBuilder &b, const kernel::NestAnalysis &analysis, const Packing &packing,
             int slices)
    : b_(b), analysis_(analysis), packing_(packing), slices_(slices) {
  computeUniform(
      analysis, [&](Value outside) { return b.argument(outside); },
      [&](Operation *op) { return emit(op, Pack()); });
}

void Scope::computeRow(const Pack &row) {
  computeAcrossColumns(analysis_, [&](Operation *op) { return emit(op, row); });
}

void Scope::computePack(ArrayRef<Operation *> ops, const Pack &pack) {
  for (Operation *op : ops)
    if (!isKnown(op->getResult(0)))
      define(op->getResult(0), emit(op, pack));
}

Value Scope::emit(Operation *op, const Pack &pack) {
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return emitCollect(sum, pack);
  bool isVector = packing_.isVector(op->getResult(0));
  if (!isa<kernel::LoadOp, kernel::IndexOp, kernel::TotalOp>(op)) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value value) {
      return isVector ? (*this)[value] : b_.lane((*this)[value], 0);
    });
    return cloneOnLanes(b_, op, operands,
                        isVector ? std::optional<int64_t>(pack.lanes) : std::nullopt);
  }
  if (!isVector)
    return emitLane(op, pack, 0);
  if (isa<kernel::LoadOp>(op))
    return accessOf(op).load(pack, (*this)[maskOf(op)]);
  Values lanes;
  for (int lane = 0; lane < pack.lanes; ++lane)
    lanes.push_back(emitLane(op, pack, lane));
  return b_.join(lanes);
}

Value Scope::emitLane(Operation *op, const Pack &pack, int lane) {
  if (auto index = dyn_cast<kernel::IndexOp>(op))
    return emitIndex(index, pack, lane);
  Value mask = (*this)[maskOf(op)];
  Pack masked = mask ? pack.where(b_, b_.lane(mask, lane)) : pack;
  if (auto total = dyn_cast<kernel::TotalOp>(op))
    return emitTotal(total, masked, lane);
  return accessOf(op).loadOne(masked);
}

Access Scope::accessOf(Operation *op) const {
  return Access(b_, op, packing_).picking((*this)[cast<kernel::LoadOp>(op).getPick()]);
}

Value Scope::emitCollect(kernel::CollectOp op, const Pack &pack) {
  constexpr int64_t kTermsInFlight = 4;
  Access memory(b_, op, packing_);
  auto converted = [&](Value term, Type type) -> Value {
    unsigned bits = getElementTypeOrSelf(term).getIntOrFloatBitWidth();
    if (bits == op.getType().getWidth())
      return term;
    return bits < op.getType().getWidth() ? Value(arith::ExtFOp::create(b_, type, term))
                                          : arith::TruncFOp::create(b_, type, term);
  };
  auto sumOf = [&](int lane, Type type, function_ref<Value(const Access &, const Pack &)> load) {
    auto boundOf = [&](Value bound) {
      return Int(b_, b_.select(pack.mask, b_.lane((*this)[bound], lane), b_.size(0).value()));
    };
    Int end = boundOf(op.getEnd());
    auto addBatch = [&](Int start, const Values &running) -> Values {
      Values terms;
      for (int64_t turn = 0; turn < kTermsInFlight; ++turn) {
        Pack term = pack.where(b_, start + turn < end);
        Value entry = b_.advance((*this)[op.getOrder()], b_.getI64Type(), start + turn);
        Values place = b_.whenOrZeros(term.mask, [&] {
          return Values{b_.load(b_.getI64Type(), entry, KernelBuilder::Read::Constant)};
        });
        terms.push_back(converted(load(memory.picking(place[0]), term), type));
      }
      return {b_.combine(ReduceKind::Sum, running[0], b_.fold(ReduceKind::Sum, terms))};
    };
    return b_.loop(boundOf(op.getBegin()), end, b_.size(kTermsInFlight), b_.zero(type),
                   addBatch)[0];
  };
  auto ofLane = [&](int lane) {
    return sumOf(lane, op.getType(),
                 [&](const Access &from, const Pack &at) { return from.loadOne(at, lane); });
  };

  if (!packing_.isVector(op))
    return ofLane(0);
  if (packing_.isVector(op.getBegin()))
    return b_.join(llvm::map_to_vector(llvm::seq(pack.lanes), ofLane));
  return sumOf(0, VectorType::get(pack.lanes, op.getType()),
               [](const Access &from, const Pack &at) { return from.load(at); });
}

Value Scope::emitIndex(kernel::IndexOp op, const Place &place, int lane) {
  ArrayRef<Size> strides = op.getStrides();
  Int position = positionOf(b_, op, place) + b_.size(strides.back()) * place.shift;
  if (place.rowShift != 0)
    position = position + b_.size(rowStrideOf(op)) * place.rowShift;
  return (position + b_.size(strides[packing_.axis]) * lane).value();
}

Value Scope::emitTotal(kernel::TotalOp op, const Place &place, int lane) {
  ReduceKind kind = kernel::partialKindOf(op.getKind());
  Type type = op.getType();
  int64_t numbers = kernel::numbersPerPartial(kind), talliesInFlight = numbers == 1 ? 8 : 4;
  Value first = Access(b_, op, packing_).pointer(place, lane);
  Int count(b_, b_.select(place.mask, b_.size(op.getCount()).value(), b_.size(0).value()));
  Int slice = slices_ > 1 ? b_.thread() / (kMapThreads / slices_) : b_.size(0);

  auto loadTally = [&](Int worker) {
    Values addresses;
    for (int64_t number = 0; number < numbers; ++number)
      addresses.push_back(
          b_.advance(first, type, (worker * numbers + number) * b_.size(op.getPitch())));
    Value exists = worker < count;
    Tally tally(b_, kind, b_.whenOrZeros(exists, [&] {
      return llvm::map_to_vector(addresses, [&](Value address) {
        return b_.load(type, address, KernelBuilder::Read::Constant);
      });
    }));
    return kind == ReduceKind::Max || kind == ReduceKind::Min ? tally.onlyIf(exists) : tally;
  };
  auto addBatch = [&](Int start, const Values &state) {
    std::vector<Tally> batch;
    for (int64_t turn = 0; turn < talliesInFlight; ++turn)
      batch.push_back(loadTally(start + turn * slices_));
    return Tally(b_, kind, state).with(Tally::fold(batch)).state();
  };
  Values state = b_.loop(slice, count, b_.size(talliesInFlight * slices_),
                         Tally::empty(b_, kind, type).state(), addBatch);
  Tally total = Tally(b_, kind, state).foldBlock(kMapThreads / slices_);
  return op.getKind() == ReduceKind::Mean ? total.mean() : total.result();
}

} // namespace nf::ptx
