// The public C++ API. Link normfuse::jit; a program that only runs bundles needs Runtime/Bundle.h
// and normfuse::runtime_cxx.
#pragma once

#include "normfuse/Compiler/Module.h"
#include "normfuse/Runtime/CPU/ThreadPool.h"
#include "normfuse/Runtime/Constant.h"
#include "normfuse/Runtime/Latch.h"
#include "normfuse/Runtime/Tape.h"
#include "normfuse/Support/Interruption.h"
