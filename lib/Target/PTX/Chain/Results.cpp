#include "Results.h"

#include "../Product/Multiplier.h"

using namespace mlir;

namespace nf::ptx {

/// How many packs a thread loads for before it uses the first.
static constexpr int kInFlight = 4, kSharesInFlight = 8;

SplitBuffers::SplitBuffers(kernel::LaunchOp launch, const kernel::Chain &chain,
                           const ChainSchedule &schedule) {
  const Role &role = schedule.roles.front();
  Type type = sumTypeOf(chain.feedType());
  Size lines = *schedule.splits * schedule.batches * role.lines;
  all.push_back(allocateScratch(launch, type, lines * role.ring[role.outputs[0].tile].width()));
  for (int statistic = 0; chain.weight && statistic < 2; ++statistic)
    all.push_back(allocateScratch(launch, type, lines));
}

Results::Results(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
                 const Role &role, const Role::Output &output, const SplitBuffers *buffers)
    : b_(b), chain_(chain), schedule_(schedule), role_(role), packing_(output.epilogue),
      buffers_(buffers), analysis_(chain.outputs[output.index].epilogue),
      type_(sumTypeOf(chain.feedType())), width_(role.ring[output.tile].width()),
      columns_(role.columnsOf(output)) {}

Results::Site Results::siteOf(Int flatBatch, Int line, Int column, Value exists) const {
  Pack place{{.index = epilogueRowOf(chain_, role_, unflatten(flatBatch, chain_.batch), line),
              .mask = exists},
             packing_.lanes};
  place.index.push_back(column);
  return {flatBatch, line, column, place, Scope(b_, analysis_, packing_)};
}

void Results::startLoads(Site &site) const {
  for (kernel::LoadOp load : analysis_.nest().getOps<kernel::LoadOp>())
    if (!load.getMask())
      site.scope.computePack(load.getOperation(), site.place);
}

void Results::runEpilogue(Site &site, const PartialRow &row) const {
  for (Operation &op : *analysis_.nest().getBody()) {
    if (auto sum = dyn_cast<kernel::SumOp>(op))
      site.scope.define(sum, row.sums);
    else if (auto statistic = dyn_cast<kernel::StatisticOp>(op))
      site.scope.define(statistic,
                        statistic.getKind() == ReduceKind::Max ? row.largest : row.total);
    else if (op.getNumResults() == 1)
      site.scope.computePack(&op, site.place);
  }
  for (kernel::StoreOp store : analysis_.nest().getOps<kernel::StoreOp>()) {
    Access access(b_, store, packing_);
    Value value = site.scope[store.getValue()];
    if (store.getStrides().back() == 0)
      access.storeOne(site.place.where(b_, site.column.isZero()), b_.lane(value, 0));
    else
      access.store(site.place, value);
  }
}

Values Results::pointersTo(const Site &site, Int share) const {
  Int line =
      (share * b_.size(schedule_.batches) + site.flatBatch) * b_.size(role_.lines) + site.line;
  Values pointers;
  for (Value buffer : buffers_->all)
    pointers.push_back(b_.advance(b_.argument(buffer), type_,
                                  pointers.empty() ? line * width_ + site.column : line));
  return pointers;
}

void Results::storeShare(const Site &site, Int share, const PartialRow &row) const {
  Values pointers = pointersTo(site, share);
  b_.when(site.place.mask, [&] { b_.store(row.sums, pointers[0]); });
  if (row.largest)
    b_.when(b_.both(site.place.mask, site.column.isZero()), [&] {
      b_.store(row.largest, pointers[1]);
      b_.store(row.total, pointers[2]);
    });
}

void Results::finishBlock(const Course &course, const Cores &cores, const Grid &sums,
                          const Grid &statistics, Value memory) const {
  int lines = role_.heldLines(), pitch = static_cast<int>(llvm::PowerOf2Ceil(columns_));
  SumTile tile(b_, type_, lines, pitch, memory);
  Value table = b_.advance(memory, b_.getI8Type(), schedule_.layoutOf(role_).statistics);
  auto entryOf = [&](Int layer, Int line) {
    return b_.advance(table, type_, (layer * lines + line) * 2);
  };
  b_.barrier();
  cores.deposit(sums, tile);
  for (auto [line, own] : llvm::zip(cores.held, statistics))
    b_.when((b_.thread() % cores.sharers).isZero(), [&, line = line, own = own] {
      b_.store(b_.join(own), entryOf(cores.layer, line.base + line.shift));
    });
  b_.barrier();

  auto readRow = [&](Int line, Int column) {
    SmallVector<PartialRow> parts;
    for (int layer = 0; layer < role_.streamWarps; ++layer) {
      parts.push_back({tile.load(layer, {line}, {column}, packing_.lanes)});
      if (statistics.empty())
        continue;
      Value entry = b_.load(lanesOf(type_, 2), entryOf(line.like(layer), line));
      parts.back().largest = b_.lane(entry, 0);
      parts.back().total = b_.lane(entry, 1);
    }
    return PartialRow::combine(b_, parts);
  };

  int perLine = pitch / packing_.lanes, threads = role_.threads();
  bool loads = !buffers_ && !analysis_.nest().getOps<kernel::LoadOp>().empty();
  int64_t inFlight = loads ? std::clamp(lines * perLine / threads, 1, kInFlight) : 1;
  Int firstColumn = course.cut * columns_;
  auto takePacks = [&](Int first, const Values &) {
    std::vector<Site> sites;
    for (int64_t turn = 0; turn < inFlight; ++turn) {
      Int pack = first + turn * threads, line = pack / perLine;
      Int column = pack % perLine * packing_.lanes;
      Value exists = b_.both(line < course.held.count,
                             b_.both(column < columns_, firstColumn + column < width_));
      sites.push_back(
          siteOf(course.flatBatch, course.held.first + line, firstColumn + column, exists));
      if (loads)
        startLoads(sites.back());
    }
    for (Site &site : sites) {
      b_.when(site.place.mask, [&] {
        site.place.mask = {};
        PartialRow row = readRow(site.line - course.held.first, site.column - firstColumn);
        if (buffers_)
          storeShare(site, course.share, row);
        else
          runEpilogue(site, row);
      });
    }
    return Values();
  };
  b_.loop(b_.thread(), course.held.count * perLine, firstColumn.like(inFlight * threads), {},
          takePacks);
}

Size Results::combineShares() const {
  SmallVector<Size> extents{schedule_.batches, role_.lines, width_ / packing_.lanes};
  Int pack = b_.block().wide() * kMapThreads + b_.thread();
  b_.when(pack < b_.size(product(extents)), [&] {
    Index index = unflatten(pack, extents);
    Site site = siteOf(index[0], index[1], index[2] * packing_.lanes, /*exists=*/{});
    Int count = b_.size(*schedule_.splits).narrow();
    Values none =
        PartialRow::empty(b_, VectorType::get(packing_.lanes, type_), chain_.weight != nullptr)
            .values();

    auto takeShares = [&](Int first, const Values &sofar) {
      SmallVector<PartialRow> parts{PartialRow::of(sofar)};
      for (int turn = 0; turn < kSharesInFlight; ++turn) {
        // With no branch between them, all the loads start at once.
        Values pointers = pointersTo(site, (first + turn).min(count - 1)), share;
        for (auto [empty, pointer] : llvm::zip_equal(none, pointers))
          share.push_back(
              b_.select(first + turn < count,
                        b_.load(empty.getType(), pointer, KernelBuilder::Read::Constant), empty));
        parts.push_back(PartialRow::of(share));
      }
      return PartialRow::combine(b_, parts).values();
    };
    runEpilogue(site, PartialRow::of(b_.loop(count.like(0), count, count.like(kSharesInFlight),
                                             none, takeShares)));
  });
  return ceilDiv(product(extents), kMapThreads);
}

} // namespace nf::ptx
