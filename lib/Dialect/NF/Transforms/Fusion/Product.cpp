// The first nf.dot gives the loops. Every other member must be a second product of the same
// operand, a reduction of an operand along the depth, a value computed from those, or a map over
// the result.
#include "Product.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

using namespace mlir;

namespace nf::fusion {
namespace {

// An epilogue is unrolled over a tile of sums.
constexpr size_t kMaxOps = 256;
constexpr size_t kMaxTensors = 24;
constexpr size_t kMaxReductions = 6;

constexpr StringLiteral kOneTile = "a product sees one tile at a time, and this needs more";

using Part = ProductPlan::Part;

Loops united(ArrayRef<Loops> lists) {
  Loops all;
  for (const Loops &loops : lists)
    all.append(loops);
  llvm::sort(all);
  return all;
}

class ProductPlanner {
public:
  ProductPlanner(ArrayRef<Member *> members, ArrayRef<Member *> dots, Placement placement,
                 SizeFacts &facts)
      : members_(members), facts_(facts), placement_(std::move(placement)) {
    plan_.dots.assign(dots.begin(), dots.end());
    DotOp first = dots.front()->dot();
    plan_.left = first.getLhs() == dots.back()->dot().getLhs() ? 0 : 1;
    for (int64_t axis : dots.front()->order) {
      bool inLeft = shapeOf(first.getOperand(plan_.left))[axis] != 1;
      bool inRight = shapeOf(first.getOperand(1 - plan_.left))[axis] != 1;
      (shapeOf(first)[axis] == 1 ? plan_.depth
       : inLeft && inRight       ? batch_
       : inLeft                  ? plan_.rows
                                 : plan_.columns)
          .push_back(placement_.of(*dots.front())[axis]);
    }
  }

  std::variant<Nest, StringRef> run() {
    if (placement_.of(*plan_.dots.front()) != placement_.of(*plan_.dots.back()))
      return "they loop over different sizes";
    for (Member *member : members_) {
      if (!member->dot() && !classify(*member))
        return kOneTile;
      if (StringRef reason = checkReads(*member); !reason.empty())
        return reason;
    }
    for (Member *member : members_)
      if (member->reduction() && !isAwaitedHere(*member) &&
          llvm::none_of(plan_.dots, [&](Member *dot) { return mayRideIn(*member, *dot); }))
        return "the product has no use for that reduction";
    for (Part part : {Part::Left, Part::Right})
      if (llvm::is_contained(llvm::make_second_range(plan_.parts), part) && !hasTiles(part))
        return "the product may be empty";
    return Nest{.placement = std::move(placement_), .product = std::move(plan_)};
  }

private:
  const Loops &ownLoops(Part part) const { return part == Part::Left ? plan_.rows : plan_.columns; }

  bool hasTiles(Part part) {
    const Loops &others = ownLoops(part == Part::Left ? Part::Right : Part::Left);
    return facts_.isAtMost(-countAlong(placement_.space(), others), -1);
  }

  bool classify(Member &member) {
    Loops covered = placement_.of(member, member.order);
    auto take = [&](Part part) { return plan_.parts.try_emplace(&member, part).second; };
    for (Part part : {Part::Left, Part::Right}) {
      if (ReduceOp op = member.reduction()) {
        if (!isMoment(op.getKind()) && covered == united({batch_, ownLoops(part), plan_.depth}) &&
            placement_.of(member, member.reducedAxes()) == plan_.depth)
          return take(part);
        continue;
      }
      auto isOfPart = [&](const Read &read) { return partOf(read.producer) == part; };
      if (llvm::any_of(member.reads, isOfPart))
        return covered == united({batch_, ownLoops(part)}) && take(part);
    }
    return !member.reduction() && covered == united({batch_, plan_.rows, plan_.columns}) &&
           take(Part::Epilogue);
  }

  /// Where a member's value is at hand.
  std::optional<Part> partOf(const Member *member) const {
    if (llvm::is_contained(plan_.dots, member))
      return Part::Epilogue;
    auto found = plan_.parts.find(member);
    return found != plan_.parts.end() ? std::optional(found->second) : std::nullopt;
  }

  StringRef checkReads(Member &reader) const {
    for (const Read &read : reader.reads) {
      if (!llvm::is_contained(members_, read.producer))
        continue;
      if (StringRef reason = whyNotAtHand(placement_, reader, read); !reason.empty())
        return reason;
      if (partOf(read.producer) != plan_.partOf(reader, read))
        return kOneTile;
    }
    return {};
  }

  bool isAwaitedHere(const Member &member) const {
    return llvm::any_of(members_, [&](Member *reader) {
      return llvm::is_contained(llvm::map_range(reader->reads, std::mem_fn(&Read::producer)),
                                &member) &&
             (reader->dot() || isAwaitedHere(*reader));
    });
  }

  ArrayRef<Member *> members_;
  SizeFacts &facts_;
  Placement placement_;
  ProductPlan plan_;
  Loops batch_;
};

} // namespace

bool mayRideIn(const Member &sum, const Member &dot) {
  if (!sum.reduction() || sum.isAwaited)
    return false;
  auto large = llvm::make_filter_range(sum.reads, std::mem_fn(&Read::isFullSize));
  return !large.empty() && llvm::any_of(llvm::seq(2U), [&](unsigned operand) {
    return llvm::all_of(large, [&](const Read &read) {
      return llvm::any_of(dot.reads, [&](const Read &other) {
        return other.operand == operand && other.source == read.source;
      });
    });
  });
}

std::variant<Nest, StringRef> planProduct(ArrayRef<Member *> members, SizeFacts &facts) {
  auto dots = llvm::filter_to_vector(members, [](Member *member) { return member->dot(); });
  if (dots.size() > 2 || (dots.size() == 2 && !canShareKernel(dots[0]->dot(), dots[1]->dot())))
    return "a kernel holds one product, or two of one operand";
  if (isTooLarge(members, {kMaxOps, kMaxReductions, kMaxTensors}))
    return "one kernel would be too large";
  std::optional<Placement> placement = Placement::around(*dots.front(), members);
  if (!placement)
    return "they loop over different sizes";
  return ProductPlanner(members, dots, std::move(*placement), facts).run();
}

} // namespace nf::fusion
