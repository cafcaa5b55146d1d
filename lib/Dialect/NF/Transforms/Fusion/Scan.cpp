// Each column goes through all steps by itself. A member runs before the first step, in each, or
// after the last; and either in every column, or as one number that all columns share.
#include "Scan.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"

using namespace mlir;

namespace nf::fusion {
namespace {

constexpr KernelLimits kLimits{.ops = 768, .reductions = 12, .tensors = 64};
/// A shared state is overwritten safely only if one thread, or one block of them, takes all
/// columns. Past both of these, a small kernel more is the faster way.
constexpr int64_t kColumnsOfOneTeam = 1024, kElementsOfOneTeam = 1 << 17;

class ScanPlanner {
public:
  ScanPlanner(ArrayRef<Member *> members, Placement placement, SizeFacts &facts)
      : members_(members), facts_(facts), nest_{std::move(placement)} {}

  std::variant<Nest, StringRef> run() {
    for (auto step : {&ScanPlanner::chooseSteps, &ScanPlanner::checkMembers,
                      &ScanPlanner::checkReads, &ScanPlanner::checkShared})
      if (StringRef reason = (this->*step)(); !reason.empty())
        return reason;
    return std::move(nest_);
  }

private:
  bool runsInSteps(const Member &member) const {
    return *nest_.steps != kNoLoop && llvm::is_contained(nest_.placement.of(member), *nest_.steps);
  }
  size_t columnsOf(const Member &member) const {
    return member.order.size() - (runsInSteps(member) ? 1 : 0);
  }

  StringRef chooseSteps() {
    for (Member *member : members_) {
      if (!member->scan())
        continue;
      int64_t loop = nest_.placement.of(*member)[member->scan().getAxis()];
      if (std::exchange(nest_.steps, loop).value_or(loop) != loop)
        return "they step along different axes";
    }
    for (int64_t loop : llvm::seq(std::ssize(nest_.space())))
      if (loop != nest_.steps)
        nest_.columns.push_back(loop);
    return {};
  }

  StringRef checkMembers() {
    for (Member *member : members_) {
      if (columnsOf(*member) != 0 && columnsOf(*member) != nest_.columns.size())
        return kOtherSizes;
      if (ReduceOp sum = member->reduction();
          sum && (sum.getKind() != ReduceKind::Sum ||
                  nest_.placement.of(*member, member->reducedAxes()) != Loops{*nest_.steps}))
        return "a recurrence shares a kernel only with maps, and with sums over its steps";
    }
    return {};
  }

  StringRef checkReads() {
    DenseSet<Member *> afterSteps;
    for (Member *reader : members_) {
      if (reader->reduction() || (reader->scan() && reader->scan().getWhen() == When::Last))
        afterSteps.insert(reader);
      for (const Read &read : reader->reads) {
        if (!llvm::is_contained(members_, read.producer) ||
            (read.isUpdate && !runsInSteps(*reader) && nest_.placement.isInStep(*reader, read)))
          continue;
        if (StringRef reason = whyNotAtHand(nest_.placement, *reader, read); !reason.empty())
          return reason;
        if (!afterSteps.contains(read.producer))
          continue;
        if (runsInSteps(*reader))
          return "each step would need what only the last one gives";
        afterSteps.insert(reader);
      }
    }
    return {};
  }

  StringRef checkShared() {
    auto shared = llvm::filter_to_vector(
        members_, [&](Member *member) { return columnsOf(*member) != nest_.columns.size(); });
    Size columns = countAlong(nest_.space(), nest_.columns);
    if (!shared.empty() && !facts_.isAtMost(-columns, -1))
      return "there may be no column to compute what all of them share";
    if (llvm::any_of(shared, std::mem_fn(&Member::mustBeStored)) &&
        !facts_.isAtMost(columns, kColumnsOfOneTeam) &&
        !facts_.isAtMost(product(nest_.space()), kElementsOfOneTeam))
      return "too many columns share this number for one kernel to update it";
    return {};
  }

  ArrayRef<Member *> members_;
  SizeFacts &facts_;
  Nest nest_;
};

} // namespace

std::variant<Nest, StringRef> planScan(ArrayRef<Member *> members, SizeFacts &facts) {
  if (llvm::any_of(members, [](Member *member) { return isa<DotOp, ScatterOp>(member->op); }))
    return "a recurrence shares no kernel with a product, or with the gradient of an index";
  if (isTooLarge(members, kLimits))
    return "one kernel would be too large";
  Member *anchor = *llvm::max_element(
      members, [](Member *a, Member *b) { return a->order.size() < b->order.size(); });
  std::optional<Placement> placement = Placement::around(*anchor, members);
  if (!placement)
    return kOtherSizes;
  return ScanPlanner(members, std::move(*placement), facts).run();
}

} // namespace nf::fusion
