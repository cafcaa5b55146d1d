// The two ways to do a share of a chain's job, and to finish a job that tasks have shared.
#pragma once

#include "Scratch.h"
#include "Shares.h"

namespace nf::cpu {

/// Packs all matrices.
void emitPackedShare(const Scratch &scratch, const Share &share);
/// Every task finishes some columns of the job.
void finishPackedJob(const Scratch &first, Int job, Range others);

/// Reads the matrices along the columns in place.
void emitFewRowsShare(const Scratch &scratch, const Share &share);
void finishFewRowsJob(const Scratch &first, Int job, Range others);

} // namespace nf::cpu
