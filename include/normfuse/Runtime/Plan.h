// A program bound to the sizes, strides and alignments of a call: a list of launches, ready to go.
#pragma once

#include "normfuse/Runtime/Call.h"
#include "normfuse/Runtime/IndexRange.h"

namespace nf {

class LoadedCode;

/// The caller's memory, at a multiple of kAlignment.
struct Memory {
  void *data = nullptr;
  size_t bytes = 0;
};

struct Resources {
  Stream stream = nullptr;
  /// Written by a forward call and read by its backward calls.
  Memory tape;
  /// Left out, the device lends its own, which a CUDA graph cannot capture.
  Memory workspace;

  Resources(Stream stream = nullptr) : stream(stream) {}
};

/// Immutable, and safe to run from several threads at once.
class Plan {
public:
  struct Output {
    size_t index; ///< Of the result, or of the gradient's parameter.
    std::string label;
    TensorView view; ///< With no address.
  };

  static Result<std::shared_ptr<const Plan>> create(std::shared_ptr<const Variant> variant,
                                                    std::shared_ptr<const LoadedCode> code,
                                                    Device device, const Call &call,
                                                    const SymbolValues &symbols);

  /// `call` must be the one that was prepared, up to its floats, its seeds and its addresses'
  /// multiples of kAlignment, now with all its outputs. Given a workspace, this allocates nothing
  /// and, on a card, waits for nothing, except while it checks a launch against its fallback.
  Status run(const Call &call, const Resources &resources) const;

  /// What run() would say of `call` itself, whatever its resources.
  Status check(const Call &call) const;
  /// Does now what the first run would: loads the code into the current context, or starts threads.
  Status warmUp() const;

  const Variant &variant() const { return *variant_; }
  const Device &device() const { return device_; }
  /// The results in order, or the wanted gradients.
  const std::vector<Output> &outputs() const { return outputs_; }
  size_t tapeBytes() const { return tapeBytes_; }
  /// A value that TapeOptions pinned, in the tape of a forward call.
  struct Pinned {
    std::string name;
    int64_t offset;  ///< In bytes.
    TensorView view; ///< With no address.
  };
  const std::vector<Pinned> &pinned() const { return pinned_; }
  /// An unknown name is an error that lists the known ones.
  Result<Pinned> findPinned(std::string_view name) const;
  /// Queues a copy of it to dense memory on the device.
  Status copyPinned(const Pinned &pinned, const Memory &tape, void *to, Stream stream) const;
  size_t workspaceBytes() const { return workspaceBytes_; }
  int64_t bytesMoved() const { return bytesMoved_; }
  int64_t flops() const { return flops_; }
  /// The tensor arguments whose elements this call reads.
  ParameterSet readArguments() const { return readArguments_; }
  /// The arguments whose elements a backward call may read. The others' memory may be freed.
  ParameterSet keptArguments() const { return keptArguments_; }
  /// The State arguments that a call writes.
  ParameterSet updatedArguments() const { return updatedArguments_; }
  /// The rows that the forward call appends to a Cache. A backward call reads all up to `end`.
  struct Append {
    size_t parameter;
    int64_t begin, end;
    int64_t axis = 0;
  };
  const std::vector<Append> &appends() const { return appends_; }
  const std::vector<IndexRange> &indexRanges() const { return indexRanges_; }
  /// Whether the Int arguments, which must be in host memory, are in range. run() asks this itself,
  /// except on a card.
  Status checkIndices(const Call &call) const;
  /// Those of the call that was prepared, with no addresses. Later calls have other numbers.
  const std::vector<Argument> &arguments() const { return arguments_; }
  /// Never the same for two plans.
  uint64_t id() const { return id_; }

  /// An operand or a temporary.
  struct Slot {
    enum class Home : uint8_t { Call, Tape, Workspace, Constant };
    Home home = Home::Call;
    const Operand *operand = nullptr; ///< Null for a temporary.
    int64_t offset = 0;               ///< In the tape or workspace; in a call, modulo kAlignment.
    TensorView::Extent extent;
    bool isRead = false, isWritten = false;
  };
  struct Step {
    size_t launch; ///< In the program.
    int64_t tasks, threads;
    /// The kernel's arguments. Entry `to` of each patch is filled from slot `from` at the call.
    std::vector<int64_t> words;
    struct Patch {
      size_t to, from;
    };
    std::vector<Patch> patches;

    struct Place {
      size_t slot;
      int64_t offset;
      int64_t addressIn(std::span<const int64_t> slotValues) const {
        return slotValues[slot] + offset;
      }
    };
    struct MappedTensor {
      Place place;
      std::vector<int64_t> sizes, byteStrides;
    };
    struct Written {
      Place place;
      size_t bytes;
    };
    /// One for each of the launch's tensor maps, fallbacks and written buffers.
    std::vector<MappedTensor> tensors;
    std::vector<Step> fallback;
    std::vector<Written> writes;

    void fill(std::span<const int64_t> slotValues, int64_t *arguments) const;
  };
  /// A guarded function's copy of a slot as it was before the call.
  struct Backup {
    size_t slot;
    bool isOnTape; ///< Or else in the workspace.
    int64_t offset;
    char *addressIn(const Resources &resources) const {
      return static_cast<char *>((isOnTape ? resources.tape : resources.workspace).data) + offset;
    }
  };
  const std::vector<Backup> &backups() const { return backups_; }
  const std::vector<Slot> &slots() const { return slots_; }
  const std::vector<Step> &steps() const { return steps_; }

private:
  Plan(std::shared_ptr<const Variant> variant, std::shared_ptr<const LoadedCode> code,
       Device device);
  Status placeOperands(const Call &call, const SymbolValues &symbols);
  Status placeTapeEntry(Slot &slot, const Plan *forward);
  Status bindRanges(const SymbolValues &symbols);
  Status placeTemporaries(const SymbolValues &symbols);
  Status bindLaunches(const SymbolValues &symbols);
  void placeBackups(const Plan *forward);
  Result<Step> bind(const Launch &launch, size_t index, const SymbolValues &symbols) const;
  Status bindFallback(const Launch &launch, const SymbolValues &symbols, Step &step) const;
  size_t slotOf(const KernelArgument &argument) const;
  Status readCall(const Call &call, const Memory &tape, std::span<int64_t> values) const;
  Status findPackedCopies(const Call &call, std::span<int64_t> values) const;
  Status checkOverlap(std::span<const int64_t> values, bool hasResources) const;

  std::shared_ptr<const Variant> variant_;
  Device device_;
  std::shared_ptr<const LoadedCode> code_; // Refers to both of the above.
  uint64_t id_;
  std::vector<Argument> arguments_;
  std::vector<Output> outputs_;
  std::vector<Pinned> pinned_;
  std::vector<Slot> slots_; // The operands, then the temporaries.
  std::vector<Step> steps_, packings_;
  std::vector<IndexRange> indexRanges_;
  std::vector<Append> appends_;
  std::vector<Backup> backups_;
  size_t tapeBytes_ = 0, workspaceBytes_ = 0;
  int64_t bytesMoved_ = 0, flops_ = 0;
  ParameterSet readArguments_ = 0, keptArguments_ = 0, updatedArguments_ = 0;
};

} // namespace nf
