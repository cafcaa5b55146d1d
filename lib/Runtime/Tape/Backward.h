// Derives the backward entries of a recording.
#pragma once

#include "Recording.h"

namespace nf::tape {

Status appendBackward(Recording &recording, List<Tape::Root> roots);

} // namespace nf::tape
