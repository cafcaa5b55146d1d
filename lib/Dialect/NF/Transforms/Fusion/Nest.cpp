// One member, the anchor, says what a row is. Every other must then loop over all of the space, its
// rows or its segments, and reduce in a way that the kernel dialect has.
#include "Nest.h"

#include "Product.h"
#include "Scan.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

using namespace mlir;

namespace nf::fusion {
namespace {

constexpr KernelLimits kLimits{.ops = 768, .reductions = 24, .tensors = 64};
constexpr size_t kMaxColumnSums = 12;

constexpr StringLiteral kOtherAxes = "they reduce over axes that do not nest";

Loops common(const Loops &a, const Loops &b) {
  return llvm::filter_to_vector(a, [&](int64_t loop) { return llvm::is_contained(b, loop); });
}

Loops without(const Loops &a, const Loops &b) {
  return llvm::filter_to_vector(a, [&](int64_t loop) { return !llvm::is_contained(b, loop); });
}

/// One member for each different choice of rows, with the longest rows first.
SmallVector<Member *> anchorsOf(ArrayRef<Member *> members) {
  size_t rank = 0;
  for (Member *member : members)
    rank = std::max(rank, member->order.size());
  auto anchors =
      llvm::filter_to_vector(members, [&](Member *m) { return m->order.size() == rank; });
  auto preference = [](Member *member) {
    int form = 3;
    if (member->reduction())
      form = member->form() == ReduceForm::Row ? 0 : member->form() == ReduceForm::Down ? 1 : 2;
    return std::pair(form, member->reduction() ? rankOf(member->value()) : 0);
  };
  llvm::sort(anchors, [&](Member *a, Member *b) {
    return std::pair(preference(a), a->position) < std::pair(preference(b), b->position);
  });
  anchors.erase(llvm::unique(anchors,
                             [](Member *a, Member *b) {
                               return !b->reduction() || (a->form() == b->form() &&
                                                          a->reducedAxes() == b->reducedAxes());
                             }),
                anchors.end());
  return anchors;
}

class NestPlanner {
public:
  NestPlanner(ArrayRef<Member *> members, Member &anchor, Placement placement, SizeFacts &facts)
      : members_(members), facts_(facts), nest_{std::move(placement)},
        all_(llvm::to_vector(llvm::seq(std::ssize(nest_.space())))) {
    if (anchor.reduction())
      chooseColumns(anchor);
    rows_ = without(all_, nest_.columns);
  }

  std::variant<Nest, StringRef> run() {
    for (auto step : {&NestPlanner::chooseSegments, &NestPlanner::classifyMembers,
                      &NestPlanner::chooseBatch, &NestPlanner::checkReads})
      if (StringRef reason = (this->*step)(); !reason.empty())
        return reason;
    if (!nest_.segments.empty() &&
        !facts_.isAtMost(countAlong(nest_.space(), nest_.segments), kMaxSegments))
      return "a row would have too many segments";
    return std::move(nest_);
  }

private:
  Loops covered(const Member &member) const { return nest_.placement.of(member, member.order); }
  Loops reduced(const Member &member) const {
    return nest_.placement.of(member, member.reducedAxes());
  }

  void chooseColumns(Member &anchor) {
    nest_.columns = reduced(anchor);
    if (anchor.form() == ReduceForm::Down)
      nest_.columns = llvm::to_vector(llvm::seq(nest_.columns.back() + 1, std::ssize(all_)));
    nest_.isSplit = anchor.form() == ReduceForm::Split;
    for (Member *member : members_)
      if (nest_.isSplit && member->reduction())
        nest_.columns = common(nest_.columns, reduced(*member));
    mayHaveSegments_ = anchor.form() == ReduceForm::Row;
  }

  /// A reduction over only some columns must take the fastest axes of the space.
  StringRef chooseSegments() {
    for (Member *member : members_) {
      Loops inner = common(reduced(*member), nest_.columns), outer = without(nest_.columns, inner);
      if (inner.empty() || outer.empty())
        continue;
      if (!mayHaveSegments_ || inner.back() != all_.back() || outer.back() > inner.front() ||
          (!nest_.segments.empty() && nest_.segments != outer))
        return kOtherAxes;
      nest_.segments = outer;
    }
    return nest_.isSplit && nest_.columns.empty() ? StringRef(kOtherAxes) : StringRef();
  }

  StringRef classifyMembers() {
    for (Member *member : members_) {
      Loops columns = common(covered(*member), nest_.columns);
      if (common(covered(*member), rows_) != rows_ ||
          (columns != nest_.columns &&
           (nest_.isSplit || (!columns.empty() && columns != nest_.segments))))
        return kOtherSizes;
      if (member->reduction() && !classifyReduction(*member, columns))
        return kOtherAxes;
    }
    return columnSums_ > kMaxColumnSums ? "one kernel would keep too many column sums" : "";
  }

  bool classifyReduction(Member &member, const Loops &coveredColumns) {
    Loops along = common(reduced(member), nest_.columns), across = common(reduced(member), rows_);
    if (nest_.isSplit || !across.empty())
      nest_.unfinished.insert(&member);
    if (nest_.isSplit) {
      sharingWorkers_.push_back(&member);
      return member.form() == ReduceForm::Split;
    }
    if (coveredColumns != nest_.columns && !coveredColumns.empty())
      return false;
    bool isColumnSum = along.empty() && !coveredColumns.empty();
    if (isMoment(member.reduction().getKind()) && !isColumnSum)
      return false;
    if (across.empty())
      return member.form() == ReduceForm::Row || along != nest_.columns;
    // Otherwise each row or segment stores its own result, for the reader to combine.
    if (isColumnSum || rankOf(member.value()) == 0)
      sharingWorkers_.push_back(&member);
    columnSums_ += isColumnSum ? 1 : 0;
    return true;
  }

  /// A reader combines partial results that lie evenly apart: those of the workers, and of the
  /// slowest batch axes.
  StringRef chooseBatch() {
    DenseMap<int64_t, size_t> keepers;
    for (Member *member : sharingWorkers_)
      for (int64_t loop : without(rows_, reduced(*member)))
        ++keepers[loop];
    nest_.batch = llvm::filter_to_vector(
        rows_, [&](int64_t loop) { return nest_.isSplit || keepers.contains(loop); });
    llvm::sort(nest_.batch, [&](int64_t a, int64_t b) {
      return std::pair(keepers.lookup(a), a) < std::pair(keepers.lookup(b), b);
    });
    for (Member *member : sharingWorkers_) {
      Loops combined = common(nest_.batch, reduced(*member));
      if (ArrayRef(nest_.batch).take_front(combined.size()) != ArrayRef(combined) ||
          (isMoment(member->reduction().getKind()) && !combined.empty()))
        return kOtherAxes;
    }
    // Lanes run along the fastest axis, and all of them share a worker.
    bool splitsLanes = !nest_.batch.empty() && llvm::is_contained(nest_.batch, all_.back());
    return splitsLanes ? StringRef(kOtherAxes) : StringRef();
  }

  /// A map loads all that an element needs before it stores any of it, so the copy of a state can
  /// stay in registers.
  bool isUpdateInPlace(const Member &writer, const Read &read) const {
    return read.isUpdate && nest_.isMap() && covered(writer) == all_ &&
           llvm::none_of(members_, std::mem_fn(&Member::reduction)) &&
           nest_.placement.isInStep(writer, read);
  }

  StringRef checkReads() {
    for (Member *reader : members_) {
      for (const Read &read : reader->reads) {
        if (!llvm::is_contained(members_, read.producer) || isUpdateInPlace(*reader, read))
          continue;
        if (StringRef reason = whyNotAtHand(nest_.placement, *reader, read); !reason.empty())
          return reason;
        if (nest_.unfinished.contains(read.producer))
          return kUnfinished;
      }
    }
    return {};
  }

  ArrayRef<Member *> members_;
  SizeFacts &facts_;
  Nest nest_;
  Loops all_, rows_;
  bool mayHaveSegments_ = false;
  /// The reductions that leave a partial result for each worker.
  SmallVector<Member *> sharingWorkers_;
  size_t columnSums_ = 0;
};

} // namespace

bool isTooLarge(ArrayRef<Member *> members, const KernelLimits &limits) {
  DenseSet<Operation *> ops;
  DenseSet<Value> tensors;
  size_t reductions = 0;
  for (Member *member : members) {
    ops.insert_range(member->cone);
    reductions += member->reduction() ? 1 : 0;
    tensors.insert(member->value());
    for (const Read &read : member->reads)
      tensors.insert(read.source);
  }
  return members.size() > 1 && (ops.size() > limits.ops || reductions > limits.reductions ||
                                tensors.size() > limits.tensors);
}

StringRef whyNotAtHand(const Placement &placement, const Member &reader, const Read &read) {
  if (read.isOnlyOrder)
    return "one overwrites memory that the other reads";
  if (read.isPicked)
    return "indices pick from it, so it must be in memory";
  if (read.source != read.producer->value())
    return "a reshape between them merges axes";
  return placement.isInStep(reader, read) ? "" : "one needs the other's value at other positions";
}

std::variant<Nest, StringRef> planNest(ArrayRef<Member *> members, SizeFacts &facts) {
  if (llvm::any_of(members, std::mem_fn(&Member::chain))) {
    if (members.size() > 1)
      return "a chain of products is a kernel of its own";
    return Nest{.isChain = true};
  }
  if (llvm::any_of(members, std::mem_fn(&Member::scan)))
    return planScan(members, facts);
  if (llvm::any_of(members, [](Member *member) { return isa<ScatterOp>(member->op); }) &&
      llvm::any_of(members, [](Member *member) { return isa<ReduceOp, DotOp>(member->op); }))
    return "the gradient of an index shares a kernel only with maps";
  if (llvm::any_of(members, std::mem_fn(&Member::dot)))
    return planProduct(members, facts);
  if (isTooLarge(members, kLimits))
    return "one kernel would be too large";
  StringRef firstReason;
  for (Member *anchor : anchorsOf(members)) {
    std::optional<Placement> placement = Placement::around(*anchor, members);
    std::variant<Nest, StringRef> planned = kOtherSizes;
    if (placement)
      planned = NestPlanner(members, *anchor, std::move(*placement), facts).run();
    if (std::holds_alternative<Nest>(planned))
      return planned;
    firstReason = firstReason.empty() ? std::get<StringRef>(planned) : firstReason;
  }
  return firstReason;
}

} // namespace nf::fusion
