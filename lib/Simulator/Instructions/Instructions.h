// Each file here adds a family of opcodes to the table.
#pragma once

#include "../Decoder.h"

namespace nf::sim {

void addArithmetic(OpcodeTable &table);
void addBitwise(OpcodeTable &table);
void addCompare(OpcodeTable &table);
void addConvert(OpcodeTable &table);
void addMove(OpcodeTable &table);
void addMatrix(OpcodeTable &table);
void addMemory(OpcodeTable &table);
void addMemoryBarriers(OpcodeTable &table);
void addAtomic(OpcodeTable &table);
void addWarpLevel(OpcodeTable &table);
void addWarpgroup(OpcodeTable &table);
void addSynchronization(OpcodeTable &table);

/// The rest of an `st.async`, once its store to `address` has been emitted.
void decodeDelivery(Decoder &d, Reg address, Modifiers store);
/// The rest of a `cp.async.mbarrier` and of a `cp.async.bulk`.
void decodeArrivalOfCopies(Decoder &d);
void decodeBulkCopy(Decoder &d);

/// For a hint.
inline Step doNothing(Warp &, const Instruction &, LaneMask) { return Step::Next; }

/// Arithmetic opcodes mean one thing for each kind of type.
using TypedOpcodeTable = std::map<std::string_view, void (*)(Decoder &, Type)>;
const TypedOpcodeTable &integerArithmetic();
const TypedOpcodeTable &floatArithmetic();

// Steps that several opcodes are made of. Each emits, and returns its result.

/// The value, or the two of a packed type, low one first.
std::vector<Reg> unpack(Decoder &d, Reg value, Type type);
Reg pack(Decoder &d, const std::vector<Reg> &elements, Type type);
/// From a scalar float type to f32, exactly; f32 and f64 are left as they are.
Reg widenFloat(Decoder &d, Reg value, Type type);
/// Back again, to nearest even.
Reg narrowFloat(Decoder &d, Reg value, Type type);
/// These take a widened value. `type` says what counts as subnormal.
Reg flushSubnormal(Decoder &d, Reg value, Type type);
Reg clampToUnit(Decoder &d, Reg value, Type type);
Reg clampNegative(Decoder &d, Reg value);

} // namespace nf::sim
