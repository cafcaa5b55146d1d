// Sorts by rank, with no atomics. Place `n` with index `v` has the key `v * count + n`, so no two
// keys are equal. One kernel sorts each tile of keys, and a second counts, by a binary search of
// every tile, the keys below each key and below the start of each index.
#include "Sort.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace nf::ptx {
namespace {

constexpr int kTileKeys = 1024;

class SortEmitter {
public:
  SortEmitter(Operation *gpuModule, kernel::SortOp op)
      : module_(gpuModule), op_(op), launch_(cast<kernel::LaunchOp>(op->getParentOp())),
        word_(IntegerType::get(op.getContext(), 64)), count_(op.getCount()),
        tiles_(allocateScratch(launch_, word_, count_)) {}

  Launch sortTiles() {
    KernelBuilder b(module_, launch_, kTileKeys, "_tiles");
    Value shared = b.allocateShared(int64_t{kTileKeys} * bytesOf(word_));
    Int first = b.block().wide() * kTileKeys, place = first + b.thread();
    Int keys = (b.size(count_) - first).min(b.size(kTileKeys)).narrow();
    Value exists = b.thread() < keys;
    Int key(b, b.whenOrZeros(exists, [&] { return Values{keyAt(b, place).value()}; })[0]);
    b.store(key.value(), b.advance(shared, word_, b.thread()));
    b.barrier();
    b.when(exists, [&] {
      Values rank = b.loop(keys.like(0), keys, keys.like(1), keys.like(0).value(),
                           [&](Int other, const Values &below) {
                             Int sofar(b, below[0]);
                             return Values{b.select(load(b, shared, other) < key,
                                                    (sofar + 1).value(), sofar.value())};
                           });
      b.store(key.value(), b.advance(b.argument(tiles_), word_, first + Int(b, rank[0])));
    });
    Launch launch{.tasks = ceilDiv(count_, kTileKeys),
                  .threads = kTileKeys,
                  .schedule = "sort of each tile of indices",
                  .bytesMoved =
                      kernel::bytesOf(op_.getIndices(), count_) + kernel::bytesOf(tiles_, count_)};
    b.finish(launch);
    return launch;
  }

  /// The first threads have a key each, and the others an index.
  Launch mergeTiles() {
    KernelBuilder b(module_, launch_, kMapThreads);
    Size threads = count_ + op_.getLimit() + 1;
    Int own = b.block().wide() * kMapThreads + b.thread(), count = b.size(count_);
    b.when(own < b.size(threads), [&] {
      Value hasKey = own < count;
      Values key = b.updateWhen(hasKey, ((own - count) * count).value(),
                                [&] { return Values{load(b, b.argument(tiles_), own).value()}; });
      Int rank = keysBelow(b, {b, key[0]});
      b.either(
          hasKey,
          [&] {
            b.store((Int(b, key[0]) % count_).value(),
                    b.advance(b.argument(op_.getOrder()), word_, rank));
          },
          [&] {
            b.store(rank.value(), b.advance(b.argument(op_.getStarts()), word_, own - count));
          });
    });
    Launch launch{.tasks = ceilDiv(threads, kMapThreads),
                  .threads = kMapThreads,
                  .schedule = "merge of the tiles by rank"};
    b.finish(launch);
    return launch;
  }

private:
  Int load(KernelBuilder &b, Value keys, Int place) const {
    return {b, b.load(word_, b.advance(keys, word_, place))};
  }

  /// An index that is out of range counts as the limit, and so comes last.
  Int keyAt(KernelBuilder &b, Int place) {
    Type element = kernel::elementTypeOf(op_.getIndices());
    Int position = b.size(op_.getOffset()) + place * b.size(op_.getStride());
    Int index =
        Int(b, b.load(element, b.advance(b.argument(op_.getIndices()), element, position))).wide();
    Int limit = b.size(op_.getLimit());
    Value wrapped = b.select(index < 0, (index + limit).value(), index.value());
    return Int(b, arith::MinUIOp::create(b, wrapped, limit.value())) * b.size(count_) + place;
  }

  Int keysBelow(KernelBuilder &b, Int key) {
    Int count = b.size(count_), zero = b.size(0);
    Values total =
        b.loop(zero, count, b.size(kTileKeys), zero.value(), [&](Int first, const Values &before) {
          Int end = (first + kTileKeys).min(count), at = first;
          for (int step = kTileKeys; step > 0; step /= 2) {
            Int next = (at + step).min(end);
            at = {b,
                  b.select(load(b, b.argument(tiles_), next - 1) < key, next.value(), at.value())};
          }
          return Values{(Int(b, before[0]) + at - first).value()};
        });
    return {b, total[0]};
  }

  Operation *module_;
  kernel::SortOp op_;
  kernel::LaunchOp launch_;
  Type word_;
  Size count_;
  Value tiles_;
};

} // namespace

ScheduledLaunch emitSort(Operation *gpuModule, kernel::SortOp op) {
  SortEmitter emitter(gpuModule, op);
  Launch tiles = emitter.sortTiles();
  return {.launch = emitter.mergeTiles(), .before = {std::move(tiles)}};
}

} // namespace nf::ptx
