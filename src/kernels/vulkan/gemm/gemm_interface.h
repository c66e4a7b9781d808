// What gemm.comp takes.
#ifndef NYBBLE_GEMM_GEMM_INTERFACE_H
#define NYBBLE_GEMM_GEMM_INTERFACE_H

#include "kernels/vulkan/interface.h"
#ifdef __cplusplus
#include "kernels/vulkan/parameters.h"
#endif

NYBBLE_CONSTANTS(GemmConstants)
NYBBLE_CONSTANT(4, uint, WARPS_M)
NYBBLE_CONSTANT(5, uint, WARPS_N)
NYBBLE_CONSTANT(6, uint, SLICES)
NYBBLE_CONSTANT(7, uint, TILES_M)
NYBBLE_CONSTANT(8, uint, TILES_N)
NYBBLE_CONSTANT(9, uint, FRAGMENT_M)
NYBBLE_CONSTANT(10, uint, FRAGMENT_N)
NYBBLE_CONSTANT(11, uint, FRAGMENT_BYTES)  // Along the depth.
NYBBLE_CONSTANT(12, uint, STEP)            // Units of depth in shared memory at a time.
NYBBLE_CONSTANT(13, uint, STAGES)          // Steps that are fetched together.
NYBBLE_CONSTANT(14, uint, SHARED_SLOTS)
NYBBLE_CONSTANT(15, uint, SOURCE_BYTES)  // Of an input element.
NYBBLE_CONSTANT(16, uint, PIECE_BYTES)   // Of an aligned load from the input: 1, 2, 4 or 16.
NYBBLE_CONSTANT(17, uint, WEIGHT_TYPE)   // As stored, which may be narrower than what is multiplied.
NYBBLE_CONSTANT(18, bool, POINTWISE)
NYBBLE_CONSTANT(19, bool, ROW_SUMS)  // Some zw is not 0.
NYBBLE_CONSTANT(20, uint, BITS)      // These two are for QUANTIZED.
NYBBLE_CONSTANT(21, uint, ZERO_POINTS)
NYBBLE_CONSTANT(22, bool, ONE_MATRIX)   // One batch and one group.
NYBBLE_CONSTANT(23, bool, EVEN)         // The depth is a whole number of fetches.
NYBBLE_CONSTANT(24, bool, HAS_LEVELS)   // The input's scale and zero point are in a buffer.
NYBBLE_CONSTANT(25, bool, MIXED_DOT)    // The input is multiplied as unsigned bytes.
NYBBLE_CONSTANT(26, bool, HALF_SCALES)  // For QUANTIZED.
NYBBLE_CONSTANT(27, bool, UNROLLS)      // A whole step, where a warp is a thread.
NYBBLE_END_CONSTANTS

NYBBLE_PARAMETERS(GemmParameters)
NYBBLE_FIELD(Window, WindowParameters, window)
NYBBLE_FIELD(Epilogue, EpilogueParameters, epilogue)
NYBBLE_NUMBER(uint, rows)  // These three are of one group in one batch.
NYBBLE_NUMBER(uint, columns)
NYBBLE_NUMBER(uint, depth)
NYBBLE_NUMBER(uint, batches)
NYBBLE_NUMBER(uint, groups)
NYBBLE_NUMBER(uint, group_channels)
NYBBLE_NUMBER(uint, group_channels_inverse)
NYBBLE_NUMBER(uint, window_width_inverse)
NYBBLE_NUMBER(uint, input_padding)  // The zero point in each byte, as stored. With QUANTIZED, `group_shift`.
NYBBLE_NUMBER(uint, input_flip)     // Makes each byte signed. With QUANTIZED, `value_mask`.
NYBBLE_END_PARAMETERS

#endif
