// Greedy, in the formula's order: a member joins its producers, which saves a write and a read, and
// then the groups that read what it reads, which saves a read.
#include "Groups.h"

#include "Product.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

#include <list>

using namespace mlir;

namespace nf::fusion {
namespace {

/// How many earlier readers of a tensor are tried as partners.
constexpr size_t kMaxSiblings = 8;
/// Each is an argument of the kernel.
constexpr size_t kMaxTensorsInLaunch = 64;
/// A nest this small may finish a reduction across rows again for each of its elements.
constexpr int64_t kFewElements = 64;

class Grouper {
public:
  Grouper(Members &members, SizeFacts &facts, bool joins)
      : members_(members), facts_(facts), joins_(joins) {}

  std::vector<Group> run() {
    for (Member &member : members_) {
      start(member);
      if (member.dot())
        dots_.push_back(&member);
    }
    // A sum that can ride in a product waits for that product to take shape, and its users too.
    SetVector<Member *> later;
    for (Member &member : members_) {
      auto isLater = [&](const Read &read) { return later.contains(read.producer); };
      if (!carriersOf(member).empty() || llvm::any_of(member.reads, isLater))
        later.insert(&member);
      else
        place(member);
    }
    for (Member *member : later)
      place(*member);
    remarkOnMisses();
    finishPartialResults();
    return inLaunchOrder();
  }

private:
  struct Miss {
    Member *reader, *producer;
    StringRef reason;
  };

  void start(Member &member) {
    groupOf_[&member] =
        &groups_.emplace_back(Group{{&member}, std::get<Nest>(planNest(&member, facts_))});
  }

  void place(Member &member) {
    if (llvm::any_of(carriersOf(member), [&](Member *dot) { return join(*dot, member).empty(); }))
      return;
    joinProducers(member);
    joinSiblings(member);
  }

  /// The products that could take a reduction along while they read their operand.
  SmallVector<Member *> carriersOf(Member &member) {
    return llvm::filter_to_vector(dots_, [&](Member *dot) {
      return mayRideIn(member, *dot) &&
             std::holds_alternative<Nest>(planNest({&member, dot}, facts_));
    });
  }

  SetVector<Group *> producersOf(const Group &group) const {
    SetVector<Group *> producers;
    for (Member *member : group.members)
      for (const Read &read : member->reads)
        if (Group *producer = groupOf_.lookup(read.producer); producer && producer != &group)
          producers.insert(producer);
    return producers;
  }

  /// Whether `later` waits for a third group that waits for `earlier`.
  bool isSeparated(Group &earlier, Group &later) const {
    SetVector<Group *> reached = producersOf(later);
    reached.remove(&earlier);
    for (size_t i = 0; i < reached.size() && !reached.contains(&earlier); ++i)
      reached.insert_range(producersOf(*reached[i]));
    return reached.contains(&earlier);
  }

  /// The reason, if the two stay apart.
  StringRef join(Member &a, Member &b) {
    Group &kept = *groupOf_[&a], &other = *groupOf_[&b];
    if (&kept == &other)
      return {};
    if (!joins_)
      return "fusion is switched off";
    SmallVector<Member *> members;
    std::ranges::merge(kept.members, other.members, std::back_inserter(members), {},
                       &Member::position, &Member::position);
    std::variant<Nest, StringRef> planned = planNest(members, facts_);
    if (auto *reason = std::get_if<StringRef>(&planned))
      return *reason;
    if (isSeparated(kept, other) || isSeparated(other, kept))
      return "another kernel must run between them";
    for (Member *member : std::exchange(other.members, {}))
      groupOf_[member] = &kept;
    kept = {std::move(members), std::get<Nest>(std::move(planned))};
    return {};
  }

  void joinProducers(Member &member) {
    SetVector<Member *> found;
    for (const Read &read : member.reads)
      if (read.producer && (!read.isOnlyOrder || read.isUpdate))
        found.insert(read.producer);
    // The largest saves most. Among equals, the latest has nothing between it and the reader.
    SmallVector<Member *> producers = llvm::to_vector(found);
    llvm::sort(producers, [&](Member *a, Member *b) {
      return std::pair(groupOf_[a]->nest.space().size(), a->position) >
             std::pair(groupOf_[b]->nest.space().size(), b->position);
    });
    for (Member *producer : producers)
      if (StringRef reason = join(*producer, member); !reason.empty())
        misses_.push_back({&member, producer, reason});
  }

  /// Reductions that finish the partial results of one kernel count as siblings too.
  void joinSiblings(Member &member) {
    for (const Read &read : member.reads) {
      if (!read.isFullSize)
        continue;
      joinSiblings(readers_[read.source], member);
      if (member.reduction() && isUnfinished(read.producer))
        joinSiblings(finishers_[groupOf_[read.producer]], member);
    }
  }

  void joinSiblings(SmallVector<Member *> &siblings, Member &member) {
    for (Member *sibling : llvm::reverse(siblings))
      join(*sibling, member);
    llvm::erase_if(siblings, [&](Member *other) { return groupOf_[other] == groupOf_[&member]; });
    if (siblings.size() == kMaxSiblings)
      siblings.erase(siblings.begin());
    siblings.push_back(&member);
  }

  bool isUnfinished(Member *member) const {
    return member && groupOf_.at(member)->nest.unfinished.contains(member);
  }

  void remarkOnMisses() {
    DenseSet<std::pair<Group *, Group *>> reported;
    for (const Miss &miss : misses_) {
      std::pair groups(groupOf_[miss.producer], groupOf_[miss.reader]);
      // nf-plan-products has said why it stores an operand.
      if ((miss.reader->dot() && isa<HoistOp, DotOp>(miss.producer->op)) || miss.reader->chain() ||
          miss.producer->chain())
        continue;
      if (groups.first != groups.second && reported.insert(groups).second)
        emitRemark(miss.producer->op->getLoc(), "not fused with its use, because ")
            << (isUnfinished(miss.producer) ? kUnfinished : miss.reason);
    }
  }

  /// Whether `group` would add up each partial result of `sum` about once.
  static bool canFinish(const Group &group, const Member &sum) {
    if (group.nest.product || group.nest.steps)
      return false;
    Size count = product(group.nest.space());
    return count == product(shapeOf(sum.value())) ||
           count.constant().value_or(kFewElements + 1) <= kFewElements;
  }

  void finishPartialResults() {
    SetVector<Member *> unfinished;
    for (Member &reader : members_)
      for (const Read &read : reader.reads)
        if (!read.isOnlyOrder && isUnfinished(read.producer) &&
            !canFinish(*groupOf_[&reader], *read.producer))
          unfinished.insert(read.producer);
    for (Member *sum : unfinished)
      start(members_.interposeCopy(*sum));
  }

  static size_t countThatFit(ArrayRef<Group *> groups) {
    size_t tensors = 0;
    for (auto [count, group] : llvm::enumerate(groups)) {
      for (Member *member : group->members)
        tensors += 1 + member->reads.size();
      if (count > 0 && tensors > kMaxTensorsInLaunch)
        return count;
    }
    return groups.size();
  }

  /// Maps wait as long as they can, so that many share a launch.
  std::vector<Group> inLaunchOrder() {
    std::vector<std::pair<Group *, SetVector<Group *>>> waiting;
    for (Group &group : groups_)
      if (!group.members.empty())
        waiting.emplace_back(&group, producersOf(group));

    std::vector<Group> ordered;
    for (int64_t launch = 0; !waiting.empty(); ++launch) {
      SmallVector<Group *> ready;
      for (auto &[group, producers] : waiting)
        if (producers.empty())
          ready.push_back(group);
      if (auto *found = llvm::find_if(ready, [](Group *group) { return !group->nest.isMap(); });
          found != ready.end())
        ready.assign(1, *found);
      ready.truncate(countThatFit(ready));

      auto isLaunched = [&](Group *group) { return llvm::is_contained(ready, group); };
      llvm::erase_if(waiting, [&](const auto &entry) { return isLaunched(entry.first); });
      for (auto &entry : waiting)
        entry.second.remove_if(isLaunched);
      for (Group *group : ready)
        ordered.emplace_back(std::move(*group)).launch = launch;
    }
    return ordered;
  }

  Members &members_;
  SizeFacts &facts_;
  bool joins_;
  std::list<Group> groups_;
  SmallVector<Member *> dots_;
  DenseMap<const Member *, Group *> groupOf_;
  /// By tensor: a member of each group that lately read all of it.
  DenseMap<Value, SmallVector<Member *>> readers_;
  DenseMap<Group *, SmallVector<Member *>> finishers_;
  std::vector<Miss> misses_;
};

} // namespace

std::vector<Group> formGroups(Members &members, SizeFacts &facts, bool joins) {
  return Grouper(members, facts, joins).run();
}

} // namespace nf::fusion
