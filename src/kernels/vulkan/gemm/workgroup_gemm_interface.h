// What workgroup_gemm.comp takes.
#ifndef NYBBLE_GEMM_WORKGROUP_GEMM_INTERFACE_H
#define NYBBLE_GEMM_WORKGROUP_GEMM_INTERFACE_H

#include "kernels/vulkan/interface.h"
#ifdef __cplusplus
#include "kernels/vulkan/parameters.h"
#endif

NYBBLE_CONSTANTS(WorkgroupGemmConstants)
NYBBLE_CONSTANT(4, uint, TILE_ROWS)
NYBBLE_CONSTANT(5, uint, TILE_COLUMNS)
NYBBLE_CONSTANT(6, uint, STEP)    // Of the depth, in elements.
NYBBLE_CONSTANT(7, uint, STAGES)  // Steps in the unrolled loop, whose loads the compiler starts early.
NYBBLE_CONSTANT(8, bool, HAS_SCALES)
NYBBLE_END_CONSTANTS

NYBBLE_PARAMETERS(WorkgroupGemmParameters)
NYBBLE_FIELD(Epilogue, EpilogueParameters, epilogue)
NYBBLE_NUMBER(uint, rows)
NYBBLE_NUMBER(uint, columns)
NYBBLE_NUMBER(uint, depth)
NYBBLE_END_PARAMETERS

#endif
